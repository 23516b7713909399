//! Runs pending records, with programs cached by the structure of their graph.

use super::lower::{Pending, Sources};
use super::pool::{Block, making_room};
use super::record::{Origin, Record, Visit, position};
use super::{Site, Tensor, located};
use rustc_hash::FxBuildHasher;
use soklyn_runtime::compile::{Options, compile};
use soklyn_runtime::device::{Buffer, Device, Runner};
use soklyn_runtime::graph::{INDEX_FLAG, Node, Op, Recording, record};
use soklyn_runtime::{Error, Result};
use std::hash::BuildHasher;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const MOST_PROGRAMS: usize = 256;
/// The most memory that cached programs keep, their graphs included. The latest one is always kept.
const MOST_PROGRAM_BYTES: usize = 1 << 29;

struct Cached {
    device: Device,
    hash: u64,
    nodes: Vec<Node>,
    runner: Runner,
}

/// The programs that no thread is running, the least recently used first.
fn programs() -> MutexGuard<'static, Vec<Cached>> {
    static PROGRAMS: Mutex<Vec<Cached>> = Mutex::new(Vec::new());
    PROGRAMS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn forget_programs(device: &Device) {
    programs().retain(|cached| cached.device != *device);
}

impl Tensor {
    /// Its memory, once all that it waits for has run.
    pub(super) fn evaluated(&self, site: Site) -> Result<Buffer> {
        let record = self.record()?;
        if record.step.is_some() {
            let message = "a tensor inside `Step::new` has no value to read: the closure runs once, to record what \
                           every later `run` does; return the tensor from the closure, and read what `run` gives";
            return Err(located(site, Error::invalid(message)));
        }
        report_bad_step(record)?;
        if record.buffer().is_none() {
            evaluate(&[record])?;
        }
        Ok(record.buffer().expect("evaluation gives each of its roots a value"))
    }
}

fn report_bad_step(record: &Record) -> Result<()> {
    if let Origin::Result(outcome) = &record.origin { outcome.report() } else { Ok(()) }
}

/// Gives records of one device their values.
pub(super) fn evaluate(roots: &[&Arc<Record>]) -> Result<()> {
    let Some(first) = roots.first() else { return Ok(()) };
    let pending = Pending::under(roots);
    pending.visits.iter().try_for_each(|visit| report_bad_step(&visit.record))?;
    let kept = worth_keeping(&pending.visits, roots, u64::MAX);
    if kept.is_empty() {
        pending.settle(&kept, Vec::new());
        return Ok(());
    }
    let checks_an_index = pending.index_checks().next().is_some();
    let (recording, (sources, slots)) = record(&[], |graph| {
        let replay = pending.replay(graph, true);
        let results =
            kept.iter().map(|record| replay.value(record)).chain(checks_an_index.then(|| graph.flag(INDEX_FLAG)));
        let slots: Vec<_> = results.map(|value| (graph.output(value), value.elements())).collect();
        (replay.sources, slots)
    })?;
    let mut blocks = run_cached(&first.device, recording, &sources, &slots)?;
    if let Some(flag) = blocks.pop_if(|_| checks_an_index) {
        let mut raised = [0; size_of::<f32>()];
        flag.buffer().read(0, &mut raised)?;
        if f32::from_ne_bytes(raised) != 0.0 {
            let mut sites: Vec<_> =
                pending.index_checks().map(|check| format!("{}:{}", check.site.file(), check.site.line())).collect();
            sites.dedup();
            let message =
                "an index is out of range; each must be below the size of the axis or table that it selects from";
            return Err(Error::invalid(format!("{}: {message}", sites.join(" or "))));
        }
    }
    pending.settle(&kept, blocks);
    Ok(())
}

/// The pending roots, and the records numbered below `before` that someone may ask for later.
pub(crate) fn worth_keeping(visits: &[Visit], roots: &[&Arc<Record>], before: u64) -> Vec<Arc<Record>> {
    let mut references = vec![1; visits.len()];
    visits
        .iter()
        .filter_map(|visit| visit.node.as_ref())
        .flat_map(Node::inputs)
        .for_each(|&input| references[input] += 1);
    let (mut kept, mut wanted) = (vec![false; visits.len()], vec![false; visits.len()]);
    roots.iter().for_each(|root| kept[position(visits, root)] = true);
    let gradient_may_follow = roots.iter().any(|root| root.tracked);
    for (at, Visit { record, node }) in visits.iter().enumerate().rev() {
        let Some(node) = node else {
            kept[at] = false;
            continue;
        };
        if kept[at] && record.is_alias() {
            (kept[at], kept[node.input(0)]) = (false, true);
        }
        let is_product = matches!(node.op, Op::MatMul(_) | Op::Conv { .. });
        wanted[at] |=
            Arc::strong_count(record) > references[at] || (is_product && record.tracked && gradient_may_follow);
        match node.op {
            _ if kept[at] || !wanted[at] || record.number >= before => {}
            // A view is never stored for later; what it views is.
            Op::Reshape | Op::Expand | Op::Permute(_) | Op::Slice { .. } | Op::Detach => wanted[node.input(0)] = true,
            Op::Constant(_) | Op::Iota => {}
            // Only the last link of a concatenation has a value, and no other link uses that one.
            Op::Concat { axis, start } => {
                let end = start + visits[node.input(0)].record.ty().shape.dim(axis);
                kept[at] = end == node.ty.shape.dim(axis);
            }
            _ => kept[at] = true,
        }
    }
    visits.iter().zip(kept).filter(|&(_, kept)| kept).map(|(visit, _)| visit.record.clone()).collect()
}

/// Runs a graph once. Each of `results` is a slot and its number of elements, and gets a block.
pub(crate) fn run_cached(
    device: &Device,
    recording: Recording,
    sources: &Sources,
    results: &[(usize, usize)],
) -> Result<Vec<Block>> {
    let mut cached = take_program(device, recording)?;
    let blocks = results.iter().map(|&(_, elements)| Block::new(device, elements)).collect::<Result<Vec<_>>>()?;
    let runner = &mut cached.runner;
    sources.bind(runner)?;
    results.iter().zip(&blocks).try_for_each(|(&(slot, _), block)| runner.bind(slot, block.buffer()))?;
    runner.run()?;
    runner.unbind_all();

    let mut programs = programs();
    programs.push(cached);
    let bytes = |cached: &Cached| cached.runner.program().arena_bytes + size_of_val(&cached.nodes[..]);
    while programs.len() > MOST_PROGRAMS
        || (programs.len() > 1 && programs.iter().map(bytes).sum::<usize>() > MOST_PROGRAM_BYTES)
    {
        programs.remove(0);
    }
    Ok(blocks)
}

fn take_program(device: &Device, Recording { nodes, words, .. }: Recording) -> Result<Cached> {
    let hash = FxBuildHasher.hash_one(&nodes);
    let mut programs = programs();
    let is_match = |cached: &Cached| cached.hash == hash && cached.device == *device && cached.nodes == nodes;
    if let Some(found) = programs.iter().rposition(is_match) {
        return Ok(programs.remove(found));
    }
    drop(programs);
    let program = compile(&nodes, words, device, &Options::default())?;
    let runner = making_room(device, || Runner::new(device, program.clone()))?;
    Ok(Cached { device: device.clone(), hash, nodes, runner })
}

impl Sources {
    /// Gives a runner every slot and word but those of a step's arguments.
    pub fn bind(&self, runner: &mut Runner) -> Result<()> {
        for (slot, leaf) in &self.slots {
            let buffer = if let Origin::State(buffer) = &leaf.origin { Some(buffer.clone()) } else { leaf.buffer() };
            buffer.map_or(Ok(()), |buffer| runner.bind(*slot, &buffer))?;
        }
        self.scalars.iter().for_each(|&(word, bits)| runner.set_word(word, bits));
        self.settings.iter().for_each(|(word, setting)| runner.set_word(*word, setting.load(Ordering::Relaxed)));
        Ok(())
    }
}
