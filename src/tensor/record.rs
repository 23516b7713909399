//! One node of the graph that tensors share, and walks over that graph.

use super::Site;
use super::pool::Block;
use crate::step::Outcome;
use rustc_hash::FxHashMap;
use soklyn_runtime::device::{Buffer, Device};
use soklyn_runtime::graph::{Node, Op, Type};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub(crate) struct Record {
    /// Its operation and type. The inputs are in `state`.
    pub node: Node,
    pub device: Device,
    /// Grows with each new record, so it also orders every record after its inputs.
    pub number: u64,
    pub site: Site,
    /// Gradients flow through it, so it keeps its inputs even once it has a value.
    pub tracked: bool,
    /// The step that it belongs to, if its value exists only while that step runs.
    pub step: Option<u64>,
    pub origin: Origin,
    pub state: Mutex<State>,
}

/// What a record stands for, beyond its operation.
#[derive(Clone, Default)]
pub(crate) enum Origin {
    #[default]
    Computed,
    /// A tensor that gradients are taken for. They flow no further back.
    Variable,
    /// The value that the parameter in this buffer had. Gradients for the parameter add up over all such records.
    Parameter(Buffer),
    /// Its input, a `Parameter`, with the axes in the order that users see.
    FileOrder,
    /// Whatever this buffer holds when a program runs.
    State(Buffer),
    /// The batch at this position among a step's inputs.
    Argument(usize),
    /// A number that the host may change between runs.
    Setting(Arc<AtomicU32>),
    /// A result of a step, whose reader is told of a bad step.
    Result(Arc<Outcome>),
}

#[derive(Default)]
pub(crate) struct State {
    pub inputs: Vec<Arc<Record>>,
    pub value: Option<Arc<Block>>,
    /// The longest path of pending records that ends here.
    pub depth: usize,
}

/// A number above that of every record so far.
pub(crate) fn next_number() -> u64 {
    static RECORDS: AtomicU64 = AtomicU64::new(0);
    RECORDS.fetch_add(1, Ordering::Relaxed)
}

impl Record {
    /// A record with no inputs and no value yet.
    pub fn leaf(device: &Device, ty: Type, origin: Origin, site: Site) -> Self {
        let (node, device, state) = (Node::new(Op::Input(0), &[], ty), device.clone(), Mutex::default());
        Self { node, device, number: next_number(), site, tracked: false, step: None, origin, state }
    }

    /// A record whose value is already on its device.
    pub fn holding(value: Block, ty: Type, origin: Origin, site: Site) -> Self {
        let record = Self::leaf(value.buffer().device(), ty, origin, site);
        record.state().value = Some(Arc::new(value));
        record
    }

    pub fn ty(&self) -> &Type {
        &self.node.ty
    }

    /// Whether gradients, if they reach it, end at it.
    pub fn is_variable(&self) -> bool {
        !matches!(self.origin, Origin::Computed | Origin::FileOrder)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Its memory, once it has been evaluated. That stays its own for as long as the record lives.
    pub fn buffer(&self) -> Option<Buffer> {
        self.state().value.as_ref().map(|block| block.buffer().clone())
    }

    /// Whether it is its input's elements in their order, and so can share their memory.
    pub fn is_alias(&self) -> bool {
        matches!(self.node.op, Op::Reshape | Op::Detach)
    }

    /// Lets an alias share its input's value, if there is one. That frees the history behind a detached tensor.
    pub fn share_input(&self) {
        let input = self.state().inputs.first().filter(|_| self.is_alias() && self.step.is_none()).cloned();
        if let Some(value) = input.and_then(|input| input.state().value.clone()) {
            self.settle(value);
        }
    }

    /// Gives it its value, unless another thread was first.
    pub fn settle(&self, value: Arc<Block>) {
        let mut state = self.state();
        state.value.get_or_insert(value);
        state.depth = 0;
        let released = if self.tracked && !self.is_variable() { Vec::new() } else { std::mem::take(&mut state.inputs) };
        drop(state);
        drop(released);
    }
}

// The derived drop would recurse once for each link of a long chain.
impl Drop for Record {
    fn drop(&mut self) {
        let mut orphans = std::mem::take(&mut self.state().inputs);
        while let Some(orphan) = orphans.pop() {
            if let Some(record) = Arc::into_inner(orphan) {
                orphans.append(&mut record.state().inputs);
            }
        }
    }
}

/// A record that a walk reached.
pub(crate) struct Visit {
    pub record: Arc<Record>,
    /// Its node, whose inputs are positions in the walk; `None` if the walk stopped here.
    pub node: Option<Node>,
}

/// The records under some roots, each after its inputs. The walk passes through those that `enters` accepts.
pub(crate) fn walk(roots: &[&Arc<Record>], enters: impl Fn(&Record, &State) -> bool) -> Vec<Visit> {
    let mut found: FxHashMap<u64, (Arc<Record>, Option<Vec<u64>>)> = FxHashMap::default();
    let mut pending: Vec<Arc<Record>> = roots.iter().map(|&root| root.clone()).collect();
    while let Some(record) = pending.pop() {
        found.entry(record.number).or_insert_with(|| {
            let state = record.state();
            let inputs = (!matches!(record.node.op, Op::Input(_)) && enters(&record, &state)).then(|| {
                pending.extend(state.inputs.iter().cloned());
                state.inputs.iter().map(|input| input.number).collect()
            });
            (record.clone(), inputs)
        });
    }
    let mut ordered: Vec<_> = found.into_values().collect();
    ordered.sort_unstable_by_key(|(record, _)| record.number);
    let numbers: Vec<u64> = ordered.iter().map(|(record, _)| record.number).collect();
    let visit = |(record, inputs): (Arc<Record>, Option<Vec<u64>>)| {
        let position = |number: &u64| numbers.partition_point(|other| other < number);
        let positions = inputs.map(|inputs| inputs.iter().map(position).collect::<Vec<_>>());
        Visit { node: positions.map(|positions| Node::new(record.node.op, &positions, record.node.ty)), record }
    };
    ordered.into_iter().map(visit).collect()
}

/// The position in a walk of a record that it reached.
pub(crate) fn position(visits: &[Visit], record: &Record) -> usize {
    visits.partition_point(|visit| visit.record.number < record.number)
}
