//! What `Lstm` and `Gru` share: their parameters, their first state, and the loop over the steps.

use super::require;
use crate::{Init, Message, Param, Value};
use soklyn_runtime::graph::Type;

/// A recurrent layer on its way through a sequence.
///
/// Each step becomes nodes of its own. Their kernels differ only in offsets, so a device compiles them once.
pub(super) struct Recurrence<'g> {
    /// The input's part of the gates of every step, `[length, gates·width]`.
    projected: Value<'g>,
    /// `[width, gates·width]`.
    pub weight: Value<'g>,
    /// The state's own bias, unless it is part of `projected`.
    pub bias: Value<'g>,
    /// The state before the first step.
    pub start: Value<'g>,
    outputs: Option<Value<'g>>,
    steps_done: usize,
}

/// What differs between the layers.
pub(super) struct Cell {
    pub name: &'static str,
    pub gates: usize,
    /// The number of vectors in its state.
    pub states: usize,
    /// Whether both biases only ever enter as their sum.
    pub joins_biases: bool,
}

impl<'g> Recurrence<'g> {
    pub const fn new(cell: Cell, width: usize, state: Option<Value<'g>>, x: Value<'g>) -> Option<Self> {
        if !(require::sequence(x, cell.name) && require::positive(x, "width", width)) {
            return None;
        }
        let (gates, state_width, init) =
            (width.saturating_mul(cell.gates), width.saturating_mul(cell.states), Init::FanIn(width));
        let start = match state {
            Some(state) if state.is_f32() && matches!(state.shape(), [size] if *size == state_width) => state,
            Some(state) => {
                let message = Message::new("the state must be ").shape(&[state_width]).text(" f32, but is ");
                x.fail(message.shape(state.shape()));
                return None;
            }
            None => x.narrow(0, 0, 1).narrow(1, 0, 1).squeeze(0).expand(&[state_width]).full_like(0.0),
        };
        let input_weight = x.declare(Param::new("weight_ih_l0", &[gates, x.dim(1)], init).stored(&[1, 0]));
        let weight = x.declare(Param::new("weight_hh_l0", &[gates, width], init).stored(&[1, 0])).transpose(0, 1);
        let (input_bias, bias) = (x.param("bias_ih_l0", &[gates], init), x.param("bias_hh_l0", &[gates], init));
        let projected = x.matmul(input_weight.transpose(0, 1)).add(if cell.joins_biases {
            input_bias.add(bias)
        } else {
            input_bias
        });
        let start = if x.stream_position().is_some() { x.carried(&[state_width]) } else { start };
        Some(Self { projected, weight, bias, start, outputs: None, steps_done: 0 })
    }

    /// The input's part of the next step's gates. One step is enough to check the shapes.
    pub const fn next_step(&self) -> Option<Value<'g>> {
        let graph = self.projected.graph();
        if graph.has_failed() || self.steps_done == if graph.is_checking() { 1 } else { self.projected.dim(0) } {
            return None;
        }
        Some(self.projected.narrow(0, self.steps_done, 1).squeeze(0))
    }

    /// Records what this step gives.
    pub const fn give(&mut self, output: Value<'g>) {
        let step = output.unsqueeze(0);
        let whole = Type { rows: self.projected.ty().rows, ..step.ty().resized(1, self.projected.dim(0)) };
        self.outputs = Some(step.placed(self.outputs, whole, 1, self.steps_done));
        self.steps_done += 1;
    }

    /// What every step gave, once the state after the last is known.
    pub const fn finish(self, state: Value<'g>) -> Value<'g> {
        if state.stream_position().is_some() {
            self.start.update(state);
        }
        if let Some(outputs) = self.outputs { outputs } else { self.projected }
    }
}

/// One of the equal parts of packed gates.
pub(super) const fn gate(gates: Value<'_>, position: usize, width: usize) -> Value<'_> {
    gates.narrow(0, position * width, width)
}
