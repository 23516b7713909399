//! Networks and their parameters as tensors.

use super::extend::{apply_many, extend};
use super::pool::Block;
use super::record::{Origin, Record, State, next_number};
use super::{Site, Tensor, located};
use crate::batch::SampleType;
use crate::network::Core;
use crate::params::{Entry, Params};
use crate::step::{Tracing, change_state};
use soklyn_runtime::device::Buffer;
use soklyn_runtime::graph::{Mode, Node, Op, Type, Value};
use soklyn_runtime::{Error, Result};
use std::panic::Location;
use std::sync::{Arc, Mutex, PoisonError};

/// A copy of a parameter, with the version that it was taken at.
///
/// A tensor keeps the value that it had when it was recorded, so tensors read this copy and never the parameter.
#[derive(Clone, Default)]
pub(crate) struct Shadow(Arc<Mutex<Option<(u64, Tensor)>>>);

/// The present values of parameters, in their stored order, as variables.
fn variables(entries: &[Entry], site: Site) -> Result<Vec<Tensor>> {
    if Tracing::is_open() {
        let variable = |entry: &Entry| {
            let value = Tracing::state(&entry.buffer, entry.parameter.stored_type(), site);
            if entry.parameter.is_trained() {
                value.as_variable(Origin::Parameter(entry.buffer.clone()), site)
            } else {
                value
            }
        };
        return Ok(entries.iter().map(variable).collect());
    }
    let shadow = |entry: &Entry| entry.shadow.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let shadows = entries.iter().map(shadow).collect::<Option<Vec<_>>>();
    // Versions are compared after all copies are in hand, so that those never straddle another thread's step.
    if let Some(shadows) = shadows
        && shadows.iter().zip(entries).all(|((version, _), entry)| *version == entry.buffer.version())
    {
        return Ok(shadows.into_iter().map(|(_, tensor)| tensor).collect());
    }
    let blocks = entries.iter().map(|entry| Block::new(entry.buffer.device(), entry.parameter.shape.elements()));
    let blocks = blocks.collect::<Result<Vec<_>>>()?;
    let versions = Buffer::copy_all(
        &blocks.iter().zip(entries).map(|(block, entry)| (block.buffer(), &entry.buffer)).collect::<Vec<_>>(),
    )?;
    let renewed = entries.iter().zip(blocks).zip(versions).map(|((entry, block), version)| {
        let mut record =
            Record::holding(block, entry.parameter.stored_type(), Origin::Parameter(entry.buffer.clone()), site);
        record.tracked = entry.parameter.is_trained();
        let tensor = Tensor(Ok(Arc::new(record)));
        *entry.shadow.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((version, tensor.clone()));
        tensor
    });
    Ok(renewed.collect())
}

impl Params {
    /// The present value of one parameter. Gradients flow to it, so an [`Optimizer`](crate::Optimizer) can train it.
    ///
    /// In a [`Step`](crate::Step), call this inside the closure.
    #[track_caller]
    pub fn tensor(&self, name: &str) -> Tensor {
        let site = Location::caller();
        let record = self.entry(name).map_err(|error| located(site, error)).and_then(|entry| {
            let stored = variables(std::slice::from_ref(entry), site)?.swap_remove(0).0?;
            if entry.parameter.stored.is_identity() {
                return Ok(stored);
            }
            let ty = Type { shape: entry.parameter.shape, ..*stored.ty() };
            let node = Node::new(Op::Permute(entry.parameter.stored.inverse()), &[0], ty);
            let (device, tracked, step) = (stored.device.clone(), stored.tracked, stored.step);
            let state = Mutex::new(State { inputs: vec![stored], value: None, depth: 1 });
            Ok(Arc::new(Record {
                node,
                device,
                number: next_number(),
                site,
                tracked,
                step,
                origin: Origin::FileOrder,
                state,
            }))
        });
        Tensor(record)
    }
}

impl Core {
    /// One tensor for each output; after a mistake, each carries it.
    pub(crate) fn call(&self, inputs: &[&Tensor], mode: Mode, site: Site) -> Vec<Tensor> {
        self.try_call(inputs, mode, site)
            .unwrap_or_else(|error| vec![Tensor(Err(error)); self.definition().outputs.len()])
    }

    fn try_call(&self, inputs: &[&Tensor], mode: Mode, site: Site) -> Result<Vec<Tensor>> {
        let (definition, params) = (self.definition(), self.params());
        let inputs = inputs.iter().map(|input| input.record()).collect::<Result<Vec<_>>>()?;
        let variables = variables(params.entries(), site)?;
        let mut updated = Vec::new();
        let mut results = extend(self.device(), site, &mut |graph, known| {
            graph.set_mode(mode);
            let values: Vec<_> = inputs.iter().map(|input| known.value(graph, input)).collect();
            values
                .iter()
                .zip(definition.inputs)
                .try_for_each(|(value, declared)| accept(value, &values[0], declared, self))?;
            let outputs = definition.trace(&values.into_iter().map(Value::hide_batch).collect::<Vec<_>>());
            let parameters = graph.parameters();
            params.require_declared(&parameters)?;
            for (parameter, variable) in parameters.iter().zip(&variables) {
                known.insert(parameter.node, variable.record()?);
            }
            let updates = graph.updates();
            let position =
                |statistic: &Value<'_>| parameters.iter().position(|parameter| parameter.node == statistic.id());
            updated = updates.iter().filter_map(|(statistic, _)| position(statistic)).collect();
            Ok(outputs.into_iter().chain(updates.into_iter().map(|(_, value)| value)).collect())
        })?;
        let statistics = results.split_off(definition.outputs.len());
        if !statistics.is_empty() {
            change_state(self.device(), site, || {
                for (&position, value) in updated.iter().zip(statistics) {
                    let Entry { buffer, parameter, .. } = &params.entries()[position];
                    Tracing::assign(buffer, parameter.stored_type(), value, site)?;
                }
                Ok(())
            })?;
        }
        Ok(results)
    }
}

/// The checks on an input that the layers do not make themselves.
fn accept(input: &Value<'_>, first: &Value<'_>, declared: &SampleType, network: &Core) -> Result<()> {
    if input.rank() == declared.dims.len() + 1 && input.ty().dtype == declared.dtype && input.dim(0) == first.dim(0) {
        return Ok(());
    }
    let (name, shape, dtype) = (network.definition().name, input.shape(), input.ty().dtype.name());
    Err(Error::invalid(format!(
        "`{name}` takes samples of shape {declared} along a first axis that its inputs share, but receives {dtype}s of \
         shape {shape:?}"
    )))
}

/// Moves parameters towards others, in the open step. Counters are copied.
pub(crate) fn blend_in_step(own: &Params, others: &Params, fraction: f32, site: Site) -> Result<()> {
    for (entry, other) in own.entries().iter().zip(others.entries()) {
        let ty = entry.parameter.stored_type();
        let start = Tracing::state(&entry.buffer, ty, site);
        let order = other.parameter.stored.inverse().then(&entry.parameter.stored);
        let end = Tracing::state(&other.buffer, other.parameter.stored_type(), site).permuted(&order);
        let mut blended = apply_many(site, &[&start, &end], &mut |x| {
            let copies = fraction == 1.0 || !x[0].is_f32();
            Ok(vec![if copies { x[1] } else { x[0] + (x[1] - x[0]) * fraction }])
        })?;
        Tracing::assign(&entry.buffer, ty, blended.swap_remove(0), site)?;
    }
    Ok(())
}
