//! Matrix products.

use super::Value;
use crate::graph::{Op, Shape, Type};
use crate::scalar::DType;

impl Value<'_> {
    /// The matrix product over the last two axes, as NumPy's: the other axes broadcast, and a vector is a row on
    /// the left and a column on the right.
    pub const fn matmul(self, other: Self) -> Self {
        if !(self.require_f32("matmul") && other.require_f32("matmul")) {
            return self;
        }
        if self.rank() == 0 || other.rank() == 0 || self.dim(-1) != other.dim(if other.rank() == 1 { 0 } else { -2 }) {
            return self.mismatch("matmul", other, "do not multiply: the left's columns must equal the right's rows");
        }
        if other.rank() == 1 {
            return self.matmul(other.unsqueeze(-1)).squeeze(-1);
        }
        if other.ty.shape.rank() == 2 {
            // Every row meets the same matrix, so they all form one product.
            let (shape, last) = (self.ty.shape, self.ty.shape.rank() - 1);
            let rows = self.reshaped(Shape::of([shape.span(0, last), shape.dim(last)]));
            return rows.product(other, [false; 2]).reshaped(shape.with(last, other.dim(-1)));
        }
        if self.rank() == 1 {
            return self.unsqueeze(0).matmul(other).squeeze(-2);
        }
        let (a, b) = self.aligned(other);
        let rows = a.ty.shape.rank() - 2;
        let Some(ty) = a.common_type(&b, rows) else {
            return self.mismatch("matmul", other, "do not broadcast before their last two axes");
        };
        let right = ty.shape.with(rows, b.dim(-2)).with(rows + 1, b.dim(-1));
        a.expanded(ty).product(b.expanded(Type { shape: right, ..ty }), [false; 2])
    }

    /// The product of two values with the same leading axes, each transposed if its flag is set.
    pub(in crate::graph) const fn product(self, other: Self, transposed: [bool; 2]) -> Self {
        let Some(rows_axis) = self.ty.shape.rank().checked_sub(2) else { return self };
        // The batch can be the leading axes of both, the rows of the result, or the summed axis of both.
        let (a, b, rows) = if rows_axis > 0 || (transposed[0] && !transposed[1]) {
            let b = other.retyped(Type { rows: self.ty.rows, ..other.ty });
            (self, b, if rows_axis > 0 { self.ty.rows } else { None })
        } else if transposed[0] {
            (self.filled(), other.filled(), None)
        } else {
            (self, other.filled(), self.ty.rows)
        };
        let m = a.ty.shape.dim(rows_axis + transposed[0] as usize);
        let n = b.ty.shape.dim(rows_axis + !transposed[1] as usize);
        let shape = a.ty.shape.with(rows_axis, m).with(rows_axis + 1, n);
        self.derive(Op::MatMul(transposed), &[a.id, b.id], Type { dtype: DType::F32, shape, rows })
    }
}
