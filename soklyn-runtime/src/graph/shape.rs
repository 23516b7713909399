//! Shapes, and the type of a value in a graph.

use crate::program::{Extent, Live};
use crate::scalar::DType;
use std::fmt;

/// The most axes that a value has, its batch axis included.
pub const MAX_RANK: usize = 8;

/// The sizes of up to [`MAX_RANK`] axes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    // Those past the rank are 1, so that equal shapes have equal bytes.
    dims: [usize; MAX_RANK],
    rank: usize,
}

impl Shape {
    /// No axes: one element.
    pub const SCALAR: Self = Self { dims: [1; MAX_RANK], rank: 0 };

    /// A shape, if it has few enough axes.
    pub const fn new(dims: &[usize]) -> Option<Self> {
        if dims.len() > MAX_RANK {
            return None;
        }
        // At compile time, this loop is faster than `copy_from_slice`.
        let (mut shape, mut rest) = (Self::SCALAR, dims);
        while let [size, tail @ ..] = rest {
            shape.dims[shape.rank] = *size;
            (shape.rank, rest) = (shape.rank + 1, tail);
        }
        Some(shape)
    }

    /// A shape whose rank is known to fit.
    pub const fn of<const RANK: usize>(dims: [usize; RANK]) -> Self {
        const { assert!(RANK <= MAX_RANK) };
        Self::new(&dims).unwrap()
    }

    /// The number of axes.
    pub const fn rank(&self) -> usize {
        self.rank
    }

    /// The sizes.
    pub const fn dims(&self) -> &[usize] {
        self.dims.split_at(self.rank).0
    }

    /// The size of one axis; 1 past the last.
    pub const fn dim(&self, axis: usize) -> usize {
        self.dims[axis]
    }

    /// The number of elements, saturating.
    pub const fn elements(&self) -> usize {
        self.span(0, self.rank)
    }

    /// The product of the sizes of the axes in `from..to`, saturating.
    pub const fn span(&self, mut from: usize, to: usize) -> usize {
        let mut product = 1usize;
        while from < to {
            product = product.saturating_mul(self.dims[from]);
            from += 1;
        }
        product
    }

    /// Equality, for `const fn`s.
    pub const fn same(&self, other: &Self) -> bool {
        let mut axis = 0;
        while axis < self.rank && self.dims[axis] == other.dims[axis] {
            axis += 1;
        }
        axis == self.rank && self.rank == other.rank
    }

    /// With another size for one axis.
    pub const fn with(mut self, axis: usize, size: usize) -> Self {
        if axis < self.rank {
            self.dims[axis] = size;
        }
        self
    }

    /// With a new axis, if there is room.
    pub const fn inserted(mut self, axis: usize, size: usize) -> Option<Self> {
        if self.rank == MAX_RANK {
            return None;
        }
        let mut moved = self.rank;
        while moved > axis {
            self.dims[moved] = self.dims[moved - 1];
            moved -= 1;
        }
        self.dims[axis] = size;
        self.rank += 1;
        Some(self)
    }

    /// Without one of its axes.
    pub const fn removed(mut self, mut axis: usize) -> Self {
        while axis + 1 < self.rank {
            self.dims[axis] = self.dims[axis + 1];
            axis += 1;
        }
        self.dims[axis] = 1;
        self.rank -= 1;
        self
    }

    /// Axis `i` of the result is axis `order[i]` of this shape.
    pub const fn permuted(&self, order: &Order) -> Self {
        let (mut shape, mut axis) = (*self, 0);
        while axis < self.rank {
            shape.dims[axis] = self.dims[order.0[axis] as usize];
            axis += 1;
        }
        shape
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.dims())
    }
}

/// A permutation of axes: for each axis of a result, the axis of the source. Axes past the rank stay put.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Order(pub [u8; MAX_RANK]);

impl Order {
    /// Moves nothing.
    pub const IDENTITY: Self = Self([0, 1, 2, 3, 4, 5, 6, 7]);

    /// The permutation that starts with these axes, if they are a permutation.
    pub const fn new(axes: &[usize]) -> Option<Self> {
        let (mut order, mut seen, mut axis) = (Self::IDENTITY, 0u32, 0);
        while axis < axes.len() {
            if axes.len() > MAX_RANK || axes[axis] >= axes.len() || seen & 1 << axes[axis] != 0 {
                return None;
            }
            seen |= 1 << axes[axis];
            order.0[axis] = axes[axis] as u8;
            axis += 1;
        }
        Some(order)
    }

    /// Exchanges two axes.
    pub const fn swap(a: usize, b: usize) -> Self {
        let mut order = Self::IDENTITY;
        (order.0[a], order.0[b]) = (b as u8, a as u8);
        order
    }

    /// The source of an axis of the result.
    pub const fn source(&self, axis: usize) -> usize {
        self.0[axis] as usize
    }

    /// Whether it moves nothing.
    pub const fn is_identity(&self) -> bool {
        u64::from_le_bytes(self.0) == u64::from_le_bytes(Self::IDENTITY.0)
    }

    /// The permutation that undoes it.
    pub const fn inverse(&self) -> Self {
        let (mut inverse, mut axis) = (Self::IDENTITY, 0);
        while axis < MAX_RANK {
            inverse.0[self.0[axis] as usize] = axis as u8;
            axis += 1;
        }
        inverse
    }

    /// This permutation, followed by another.
    pub fn then(&self, next: &Self) -> Self {
        Self(next.0.map(|axis| self.0[axis as usize]))
    }
}

/// What is known of a value before it is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    /// The type of its elements.
    pub dtype: DType,
    /// Its shape for a full batch.
    pub shape: Shape,
    /// Set if a short batch shortens its first axis, which then has a size of 2 or more.
    pub rows: Option<Live>,
}

impl Type {
    /// A type that no batch shortens.
    pub const fn fixed(dtype: DType, shape: Shape) -> Self {
        Self { dtype, shape, rows: None }
    }

    /// One element.
    pub const fn scalar(dtype: DType) -> Self {
        Self::fixed(dtype, Shape::SCALAR)
    }

    /// With other elements.
    pub const fn of(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// With another size for one axis. A resized first axis no longer follows the batch.
    pub const fn resized(self, axis: usize, size: usize) -> Self {
        Self { dtype: self.dtype, shape: self.shape.with(axis, size), rows: if axis == 0 { None } else { self.rows } }
    }

    /// With the same elements in another shape, which follows the batch if its first axis still holds whole samples.
    pub const fn reshaped(self, shape: Shape) -> Self {
        let rows = match self.rows {
            Some(live) if shape.dim(0).is_multiple_of(self.shape.dim(0) / live.per_row) => {
                Some(Live { word: live.word, per_row: shape.dim(0) / (self.shape.dim(0) / live.per_row) })
            }
            _ => None,
        };
        Self { dtype: self.dtype, shape, rows }
    }

    /// Whether both follow the same batch in the same way, or neither follows one.
    pub const fn same_rows(&self, other: &Self) -> bool {
        match (self.rows, other.rows) {
            (Some(a), Some(b)) => a.word == b.word && a.per_row == b.per_row,
            (a, b) => a.is_none() && b.is_none(),
        }
    }

    /// The number of elements for a full batch.
    pub const fn elements(&self) -> usize {
        self.shape.elements()
    }

    /// The axes in `from..to` as one.
    pub fn extent(&self, from: usize, to: usize) -> Extent {
        if from == 0 && to > 0 {
            Extent { capacity: self.shape.dim(0), live: self.rows }.times(self.shape.span(1, to))
        } else {
            Extent::fixed(self.shape.span(from, to))
        }
    }
}
