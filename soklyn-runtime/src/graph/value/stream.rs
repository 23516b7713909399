//! Running a sequence model one position at a time, with what it must remember carried between runs.

use super::Value;
use crate::graph::{Graph, Message, NodeId, Shape, Type};
use crate::scalar::DType;

/// What a graph knows when it is traced for one position.
#[derive(Clone, Copy)]
pub(in crate::graph) struct Stream {
    position: NodeId,
    context: usize,
    is_bounded: bool,
}

impl Graph<'_> {
    /// Makes what is traced next one position, a `u32` scalar, of sequences that were declared `context` long.
    pub const fn set_stream(&self, position: Value<'_>, context: usize) {
        self.stream.replace(Some(Stream { position: position.id(), context, is_bounded: false }));
    }

    /// Whether a layer has asked for the length of the context, and so cannot go past it.
    pub const fn stream_is_bounded(&self) -> bool {
        matches!(self.stream.get(), Some(Stream { is_bounded: true, .. }))
    }
}

impl Value<'_> {
    /// While a `Generator` runs the network, a layer receives a sequence of length 1. This is then its position in the
    /// whole sequence, a `u32` scalar; otherwise `None`.
    pub const fn stream_position(self) -> Option<Self> {
        match self.graph.stream.get() {
            Some(stream) => Some(Value::new(self.graph, stream.position, Type::scalar(DType::U32))),
            None => None,
        }
    }

    /// The length of the whole sequence: that of the first axis, or in a `Generator` the declared one, which the
    /// generator then does not go past.
    pub const fn sequence_length(self) -> usize {
        let Some(stream) = self.graph.stream.get() else { return self.dim(0) };
        self.graph.stream.replace(Some(Stream { is_bounded: true, ..stream }));
        stream.context
    }

    /// `f32`s that a `Generator` carries from one position to the next. They start at 0, and
    /// [`update`](Self::update) sets them.
    pub const fn carried(self, shape: &[usize]) -> Self {
        match (Shape::new(shape), self.stream_position()) {
            (Some(shape), Some(_)) if let Some(batched) = shape.inserted(0, 1) => {
                self.graph.input(self.graph.new_slot(), Type::fixed(DType::F32, batched)).hide_batch()
            }
            _ => self.fail(Message::new("only a generator carries values, and none of the shape ").shape(shape)),
        }
    }
}
