//! The batches that a step takes.

use crate::batch::RawBatch;
use crate::{Batch, Dims, Element, Tensor};

/// The inputs of a [`Step`](crate::Step): a reference to a [`Batch`], or a tuple of up to twelve.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the inputs of a step",
    note = "pass `&batch`, or a tuple such as `(&x, &y)`"
)]
pub trait StepInputs: Copy {
    /// The same without the references.
    type Batches;

    /// A [`Tensor`], or a tuple of as many.
    type Tensors;

    #[doc(hidden)]
    fn raw(&self) -> impl AsRef<[&RawBatch]>;

    #[doc(hidden)]
    fn tensors(tensors: Vec<Tensor>) -> Self::Tensors;
}

impl<const N: usize, S: Dims, T: Element> StepInputs for &Batch<N, S, T> {
    type Batches = Batch<N, S, T>;
    type Tensors = Tensor;

    fn raw(&self) -> impl AsRef<[&RawBatch]> {
        [Batch::raw(self)]
    }

    fn tensors(mut tensors: Vec<Tensor>) -> Tensor {
        tensors.swap_remove(0)
    }
}

macro_rules! tuples {
    (@tensor $ignored:tt) => { Tensor };
    ([$($at:tt $N:ident $S:ident $T:ident,)+]) => {
        impl<$(const $N: usize, $S: Dims, $T: Element),+> StepInputs for ($(&Batch<$N, $S, $T>,)+) {
            type Batches = ($(Batch<$N, $S, $T>,)+);
            type Tensors = ($(tuples!(@tensor $at),)+);

            fn raw(&self) -> impl AsRef<[&RawBatch]> {
                [$(Batch::raw(self.$at)),+]
            }

            fn tensors(tensors: Vec<Tensor>) -> Self::Tensors {
                ($(tensors[$at].clone(),)+)
            }
        }
    };
    ([$($done:tt)+] $at:tt $N:ident $S:ident $T:ident, $($rest:tt)*) => {
        tuples!([$($done)+]);
        tuples!([$($done)+ $at $N $S $T,] $($rest)*);
    };
}

tuples!([0 N0 S0 T0,] 1 N1 S1 T1, 2 N2 S2 T2, 3 N3 S3 T3, 4 N4 S4 T4, 5 N5 S5 T5, 6 N6 S6 T6, 7 N7 S7 T7, 8 N8 S8 T8,
    9 N9 S9 T9, 10 N10 S10 T10, 11 N11 S11 T11,);
