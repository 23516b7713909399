//! Operations that use elements as positions.

use super::Value;
use crate::graph::{INDEX_FLAG, Message, Op, Shape, Type};
use crate::scalar::DType;

impl Value<'_> {
    /// Each element's position along an axis, as `u32`s in this value's shape.
    pub const fn positions(self, axis: isize) -> Self {
        let Some(axis) = self.axis(axis, "positions") else { return self };
        let (mut line, mut other) = (self.ty.of(DType::U32), 0);
        while other < line.shape.rank() {
            line = if other == axis { line } else { line.resized(other, 1) };
            other += 1;
        }
        self.derive(Op::Iota, &[], line).expanded(self.ty)
    }

    /// These `u32`s, checked to be below `limit`. One that is not makes the step or the read an error.
    pub const fn checked_below(self, limit: usize) -> Self {
        if self.is_f32() {
            return self.fail(Message::new("positions must be u32, not f32; convert them with `to_u32`"));
        }
        let last = self.integer(if limit > u32::MAX as usize { u32::MAX } else { limit.saturating_sub(1) as u32 });
        self.derive(Op::Raise(INDEX_FLAG), &[self.minimum(last).id, last.lt(self).id], self.ty)
    }

    /// The elements at `indices` along an axis, as `torch.gather`. The other axes of the two must agree.
    pub const fn gather(self, axis: isize, indices: Self) -> Self {
        let Some(found) = self.axis(axis, "gather") else { return self };
        if self.hidden != indices.hidden || !self.ty.shape.with(found, 1).same(&indices.ty.shape.with(found, 1)) {
            return self.mismatch("gather", indices, "differ in an axis that is not the indexed one");
        }
        self.gathered(found, indices.checked_below(self.ty.shape.dim(found)))
    }

    /// The slices at `indices` along an axis, whose place the axes of `indices` take.
    ///
    /// For a table and a sample's tokens, `table.index_select(0, tokens)` is an embedding.
    pub const fn index_select(self, axis: isize, indices: Self) -> Self {
        let Some(found) = self.axis(axis, "index_select") else { return self };
        if indices.hidden == 1 && found > 0 {
            return self.fail(Message::new("index_select: a sample's indices select on a table's first axis only"));
        }
        let (shape, count) = (self.ty.shape, indices.ty.elements());
        let (mut result, mut placed) = (shape.removed(found), 0);
        while placed < indices.ty.shape.rank() {
            let Some(longer) = result.inserted(found + placed, indices.ty.shape.dim(placed)) else {
                return self.mismatch("index_select", indices, "make a result with too many axes");
            };
            (result, placed) = (longer, placed + 1);
        }
        let line = self.without_other_axes(found, count);
        let list = indices.checked_below(shape.dim(found)).show_batch().reshaped(line);
        let rows = if found == 0 { list.ty.rows } else { self.ty.rows };
        let spread = list.expanded(Type { dtype: DType::U32, shape: shape.with(found, count), rows });
        let selected = self.gathered(found, spread).reshaped(result);
        if indices.hidden == 1 { selected.hide_batch() } else { selected }
    }

    /// A gather whose indices are known to be within range.
    #[doc(hidden)]
    pub const fn gathered(self, axis: usize, indices: Self) -> Self {
        let source = if axis == 0 { self.filled() } else { self.retyped(Type { rows: indices.ty.rows, ..self.ty }) };
        self.derive(Op::Gather(axis), &[source.id, indices.id], indices.ty.of(self.ty.dtype))
    }

    const fn without_other_axes(&self, kept: usize, size: usize) -> Shape {
        let (mut shape, mut axis) = (self.ty.shape, 0);
        while axis < shape.rank() {
            shape = shape.with(axis, if axis == kept { size } else { 1 });
            axis += 1;
        }
        shape
    }
}
