//! Gradients of tensors, by the graph's own transform.

use super::extend::extend;
use super::record::{Origin, Record, State, Visit, next_number, walk};
use super::{Site, Tensor, located};
use soklyn_runtime::graph::{GradientRule, Node, Op, Value, gradients};
use soklyn_runtime::{Error, Result};
use std::cell::Cell;
use std::panic::Location;
use std::sync::{Arc, Mutex};

thread_local! {
    static TRACKING: Cell<bool> = const { Cell::new(true) };
}

pub(super) fn is_tracking() -> bool {
    TRACKING.get()
}

/// Runs `work` with gradients off on this thread: what it computes is as if [detached](Tensor::detach).
pub fn no_grad<R>(work: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            TRACKING.set(self.0);
        }
    }
    let _restore = Restore(TRACKING.replace(false));
    work()
}

/// The gradients of one scalar, from [`Tensor::backward`].
pub struct Gradients(Result<Vec<(Arc<Record>, Tensor)>>);

impl Gradients {
    /// The gradient for a tensor that [requires one](Tensor::with_requires_grad), or for a
    /// [parameter](crate::Params::tensor). It is detached.
    #[track_caller]
    pub fn get(&self, tensor: &Tensor) -> Tensor {
        let site = Location::caller();
        let found = self.0.as_ref().map_err(Error::clone);
        let found = found.and_then(|all| no_grad(|| gradient_among(all, tensor.record()?, site)));
        found.unwrap_or_else(|error| Tensor(Err(error)))
    }
}

/// The record that gradients are taken for. For a parameter, that is the one under its permutation to file order.
fn variable_of(record: &Arc<Record>) -> Arc<Record> {
    let source = record.state().inputs.first().filter(|_| matches!(record.origin, Origin::FileOrder)).cloned();
    source.unwrap_or_else(|| record.clone())
}

fn gradient_among(all: &[(Arc<Record>, Tensor)], wanted: &Arc<Record>, site: Site) -> Result<Tensor> {
    let variable = variable_of(wanted);
    let parts = all.iter().filter(|(record, _)| is_same_variable(record, &variable));
    let gradient = total(parts.map(|(_, gradient)| gradient.clone())).ok_or_else(|| no_gradient(site, wanted))?;
    Ok(match wanted.node.op {
        Op::Permute(order) if matches!(wanted.origin, Origin::FileOrder) => gradient.permuted(&order),
        _ => gradient,
    })
}

fn is_same_variable(a: &Record, b: &Record) -> bool {
    match (&a.origin, &b.origin) {
        (Origin::Parameter(a), Origin::Parameter(b)) => a.is(b),
        _ => a.number == b.number,
    }
}

pub(crate) fn total(parts: impl Iterator<Item = Tensor>) -> Option<Tensor> {
    parts.reduce(|sum, part| sum + part)
}

fn no_gradient(site: Site, wanted: &Record) -> Error {
    let reason = if wanted.tracked {
        "the result does not depend on it, or only through `detach`, `no_grad`, a comparison or an index"
    } else {
        "it does not require one; call `with_requires_grad` on it before you compute with it"
    };
    located(site, Error::invalid(format!("the tensor of shape {:?} has no gradient: {reason}", wanted.ty().shape)))
}

impl Tensor {
    /// The same values, as a variable that gradients can be taken for. They flow no further back than it.
    #[track_caller]
    pub fn with_requires_grad(&self) -> Self {
        if self.0.is_ok() && !self.is_f32() {
            return Self::invalid("with_requires_grad: a tensor of u32s has no gradient; convert it with `to_f32`");
        }
        self.as_variable(Origin::Variable, Location::caller())
    }

    pub(crate) fn as_variable(&self, origin: Origin, site: Site) -> Self {
        // The inner record forgets its inputs once it has a value, so a loop of updates keeps no history.
        Self(no_grad(|| super::extend::apply(site, &[self], &mut |x| x[0].detach())).0.map(|inner| {
            let (device, step, depth) = (inner.device.clone(), inner.step, inner.state().depth + 1);
            let node = Node::new(Op::Detach, &[0], *inner.ty());
            let state = Mutex::new(State { inputs: vec![inner], value: None, depth });
            Arc::new(Record { node, device, number: next_number(), site, tracked: true, step, origin, state })
        }))
    }

    /// Whether gradients flow through it.
    pub fn requires_grad(&self) -> bool {
        self.0.as_ref().is_ok_and(|record| record.tracked)
    }

    /// The gradient of this scalar for a tensor that it was computed from. It can be differentiated again.
    #[track_caller]
    pub fn grad(&self, tensor: &Self) -> Self {
        let site = Location::caller();
        let gradient = tensor.record().and_then(|wanted| {
            let variable = variable_of(wanted);
            gradient_among(&self.gradients(site, |record| is_same_variable(record, &variable))?, wanted, site)
        });
        gradient.unwrap_or_else(|error| Self(Err(error)))
    }

    /// The gradients of this scalar for every variable and parameter that it was computed from.
    #[track_caller]
    pub fn backward(&self) -> Gradients {
        let site = Location::caller();
        Gradients(no_grad(|| self.gradients(site, Record::is_variable)))
    }

    /// The same values with a gradient of your own for `inputs`; see [`Value::with_gradient`].
    #[track_caller]
    pub fn with_gradient(&self, inputs: &[&Self], rule: GradientRule) -> Self {
        super::extend::apply(Location::caller(), &[&[self], inputs].concat(), &mut |x| {
            x[0].with_gradient(&x[1..], rule)
        })
    }

    /// The gradient for each tracked record under this scalar that is `wanted` and has one.
    pub(crate) fn gradients(&self, site: Site, wanted: impl Fn(&Record) -> bool) -> Result<Vec<(Arc<Record>, Self)>> {
        let root = self.record()?;
        if root.ty().elements() != 1 {
            let message =
                format!("a gradient needs one number, not {:?}; use `sum_all` or `mean_all`", root.ty().shape);
            return Err(located(site, Error::invalid(message)));
        }
        let history = walk(&[root], |record, _| record.tracked && !record.is_variable());
        let targets: Vec<_> =
            (0..history.len()).filter(|&at| history[at].record.tracked && wanted(&history[at].record)).collect();
        let mut reached = Vec::new();
        let found = extend(&root.device, site, &mut |graph, known| {
            let mut ids = Vec::with_capacity(history.len());
            for Visit { record, node } in &history {
                let value = match node {
                    Some(node) => graph.push(node.op, node.map_inputs(|input| ids[input]).inputs(), node.ty),
                    None => graph.input(graph.new_slot(), *record.ty()),
                };
                known.insert(value.id(), record);
                ids.push(value.id());
            }
            let output = graph.value(ids[ids.len() - 1]);
            let values: Vec<Value<'_>> = targets.iter().map(|&at| graph.value(ids[at])).collect();
            let found = gradients(output, output.full_like(1.0), &values);
            reached =
                targets.iter().zip(&found).filter(|(_, gradient)| gradient.is_some()).map(|(&at, _)| at).collect();
            Ok(found.into_iter().flatten().collect())
        })?;
        Ok(reached.into_iter().map(|at| history[at].record.clone()).zip(found).collect())
    }
}
