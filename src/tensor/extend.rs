//! Adds records by tracing [`Value`]s, so that tensors have no shape rule or formula of their own.

use super::record::{Origin, Record, State, next_number};
use super::{Site, Tensor, autograd, evaluate, located};
use crate::step::Tracing;
use rustc_hash::FxHashMap;
use soklyn_runtime::device::Device;
use soklyn_runtime::graph::{Graph, NodeId, Op, Value, carries_gradient, record};
use soklyn_runtime::scalar::hash;
use soklyn_runtime::{Error, Result};
use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

/// How long a chain of pending operations grows before it is run, which bounds the memory of a loop without reads.
const LONGEST_PENDING: usize = 128;

/// The seed, then the number of draws, for random numbers outside a step.
static GENERATOR: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// The existing record behind each node of a trace that has one.
#[derive(Default)]
pub(crate) struct Known(FxHashMap<NodeId, Arc<Record>>);

impl Known {
    /// A value that stands for a record.
    pub fn value<'g>(&mut self, graph: &'g Graph<'_>, record: &Arc<Record>) -> Value<'g> {
        let value = graph.input(graph.new_slot(), *record.ty());
        self.insert(value.id(), record);
        value
    }

    pub fn insert(&mut self, node: NodeId, record: &Arc<Record>) {
        self.0.insert(node, record.clone());
    }
}

/// A key for random numbers, from a seed and a count of what has been drawn.
pub(crate) fn random_key(seed: u64, count: u64) -> u32 {
    [seed, seed >> 32, count, count >> 32].into_iter().fold(0, |key, word| hash(key, word as u32))
}

type Tracer<'a> = dyn for<'g> FnMut(&'g Graph<'g>, &mut Known) -> Result<Vec<Value<'g>>> + 'a;

/// The tensors for the values that a trace returns. Every `Input` that they use must be known.
pub(crate) fn extend(device: &Device, site: Site, trace: &mut Tracer<'_>) -> Result<Vec<Tensor>> {
    let (recording, outcome) = record(&[], |graph| {
        let (mut known, key) = (Known::default(), graph.integer(0));
        graph.set_random_key(key);
        let results = trace(graph, &mut known)?;
        Ok::<_, Error>((known.0, key.id(), results.iter().map(Value::id).collect::<Vec<_>>()))
    })
    .map_err(|error| located(site, error))?;
    let (mut records, key, results) = outcome.map_err(|error| located(site, error))?;

    let mut needed = vec![false; recording.nodes.len()];
    results.iter().for_each(|&id| needed[id] = true);
    for (id, node) in recording.nodes.iter().enumerate().rev() {
        if needed[id] && !records.contains_key(&id) {
            node.inputs().iter().for_each(|&input| needed[input] = true);
        }
    }
    if needed[key] {
        records.insert(key, next_key(device, site)?);
    }
    let step = common_step(device, records.values()).map_err(|error| located(site, error))?;
    Tracing::with(|tracing| tracing.row_rules.extend(&recording.row_rules));
    if !Tracing::is_open() {
        let long: Vec<_> = records.values().filter(|record| record.state().depth > LONGEST_PENDING).collect();
        evaluate::evaluate(&long)?;
    }

    let tracking = autograd::is_tracking();
    for (id, node) in recording.nodes.iter().enumerate().filter(|&(id, _)| needed[id]) {
        if records.contains_key(&id) {
            continue;
        }
        let inputs: Vec<_> = node.inputs().iter().map(|input| records[input].clone()).collect();
        let tracked =
            tracking && inputs.iter().enumerate().any(|(at, input)| input.tracked && carries_gradient(node, at));
        // The links of a concatenation have no value of their own, so they do not count.
        let own_depth = usize::from(!matches!(node.op, Op::Concat { .. }));
        let depth = own_depth + inputs.iter().map(|input| input.state().depth).max().unwrap_or(0);
        let (node, device, state) = (*node, device.clone(), Mutex::new(State { inputs, value: None, depth }));
        let record =
            Record { node, device, number: next_number(), site, tracked, step, origin: Origin::Computed, state };
        // A step's result stays an input, so that a read through this record still reports a bad step.
        if !node.inputs().iter().any(|input| matches!(records[input].origin, Origin::Result(_))) {
            record.share_input();
        }
        records.insert(id, Arc::new(record));
    }
    Ok(results.iter().map(|id| Tensor(Ok(records[id].clone()))).collect())
}

/// The step that some of the inputs belong to, once it is sure that they can meet.
fn common_step<'a>(device: &Device, inputs: impl Iterator<Item = &'a Arc<Record>>) -> Result<Option<u64>> {
    let mut step = None;
    for input in inputs {
        device.require_same(&input.device)?;
        if input.step.is_some() && input.step != Tracing::with(|tracing| tracing.id) {
            return Err(Error::invalid(
                "this tensor belongs to the closure of a `Step`, and exists only there and on its thread; return it \
                 from the closure to get its value from `run`",
            ));
        }
        step = step.or(input.step);
    }
    Ok(step)
}

fn next_key(device: &Device, site: Site) -> Result<Arc<Record>> {
    let key = match Tracing::next_draw(site) {
        Some((count, key)) => apply(site, &[&count], &mut |x| x[0].integer(key).hash(x[0])),
        None => {
            let key = random_key(GENERATOR[0].load(Ordering::Relaxed), GENERATOR[1].fetch_add(1, Ordering::Relaxed));
            generate(device, site, &mut |graph| graph.integer(key))
        }
    };
    key.0
}

/// The tensor that a function of values makes of some tensors, of which there is at least one.
pub(crate) fn apply(
    site: Site,
    inputs: &[&Tensor],
    function: &mut dyn for<'g> FnMut(&[Value<'g>]) -> Value<'g>,
) -> Tensor {
    only(apply_many(site, inputs, &mut |values| Ok(vec![function(values)])))
}

/// Like [`apply`], for a function with any number of results.
pub(crate) fn apply_many(
    site: Site,
    inputs: &[&Tensor],
    function: &mut dyn for<'g> FnMut(&[Value<'g>]) -> Result<Vec<Value<'g>>>,
) -> Result<Vec<Tensor>> {
    let inputs = inputs.iter().map(|input| input.record()).collect::<Result<Vec<_>>>()?;
    extend(&inputs[0].device, site, &mut |graph, known| {
        function(&inputs.iter().map(|input| known.value(graph, input)).collect::<Vec<_>>())
    })
}

/// A tensor made from nothing.
pub(crate) fn generate(
    device: &Device,
    site: Site,
    make: &mut dyn for<'g> FnMut(&'g Graph<'g>) -> Value<'g>,
) -> Tensor {
    only(extend(device, site, &mut |graph, _| Ok(vec![make(graph)])))
}

fn only(tensors: Result<Vec<Tensor>>) -> Tensor {
    Tensor(tensors.and_then(|mut tensors| tensors.swap_remove(0).0))
}

impl Tensor {
    /// Restarts the process's random numbers: those of `uniform_like`, `normal_like` and dropout outside a `Step`.
    /// They start from seed 0.
    pub fn reseed(seed: u64) {
        GENERATOR[0].store(seed, Ordering::Relaxed);
        GENERATOR[1].store(0, Ordering::Relaxed);
    }

    /// Applies a function written on [`Value`]s, such as a layer without parameters. It sees every axis.
    #[track_caller]
    pub fn map(&self, mut function: impl for<'g> FnMut(Value<'g>) -> Value<'g>) -> Self {
        apply_without_parameters(&[self], &mut |x| function(x[0]))
    }

    /// Like [`map`](Self::map), for two tensors: `logits.map_with(&labels, |x, y| CrossEntropy.of(x, y))`.
    #[track_caller]
    pub fn map_with(&self, other: &Self, mut function: impl for<'g> FnMut(Value<'g>, Value<'g>) -> Value<'g>) -> Self {
        apply_without_parameters(&[self, other], &mut |x| function(x[0], x[1]))
    }
}

#[track_caller]
fn apply_without_parameters(inputs: &[&Tensor], function: &mut dyn for<'g> FnMut(&[Value<'g>]) -> Value<'g>) -> Tensor {
    only(apply_many(Location::caller(), inputs, &mut |x| match function(x) {
        y if y.graph().parameters().is_empty() => Ok(vec![y]),
        _ => Err(Error::invalid("map: the function declares parameters; put it in a network, and `call` that")),
    }))
}
