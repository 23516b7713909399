//! The types that describe one sample, and their relation to batches.

use super::{Batch, RawBatch};
use crate::Tensor;
use soklyn_runtime::Result;
use soklyn_runtime::device::Device;
use soklyn_runtime::scalar::DType;
use std::fmt;
use std::marker::PhantomData;

mod sealed {
    pub trait Sealed {}
}
use sealed::Sealed;

/// The shape of one sample: [`D0`], [`D1`], [`D2`], [`D3`] or [`D4`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the shape of a sample",
    note = "write `D0`, `D1<A>`, `D2<A, B>`, `D3<A, B, C>` or `D4<A, B, C, D>`"
)]
pub trait Dims: Sealed + Send + Sync + 'static {
    /// The size of each axis.
    const DIMS: &'static [usize];
}

macro_rules! shapes {
    ($($(#[$doc:meta])* $name:ident<$($dim:ident),*>;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name<$(const $dim: usize),*>;

        impl<$(const $dim: usize),*> Sealed for $name<$($dim),*> {}

        impl<$(const $dim: usize),*> Dims for $name<$($dim),*> {
            const DIMS: &'static [usize] = &[$($dim),*];
        }
    )*};
}

shapes! {
    /// One value a sample, such as a class.
    D0<>;
    /// A vector of `A` values.
    D1<A>;
    /// `A` rows of `B` values, such as the steps of a sequence.
    D2<A, B>;
    /// Three axes, such as an image's channels, height and width.
    D3<A, B, C>;
    /// Four axes.
    D4<A, B, C, D>;
}

/// What a batch can hold: `f32` for values, and `u32` for classes and tokens.
#[diagnostic::on_unimplemented(
    message = "a batch cannot hold `{Self}`",
    note = "use `f32` for values, and `u32` for classes and tokens"
)]
pub trait Element: Sealed + bytemuck::Pod + Default + fmt::Debug + Send + Sync {
    #[doc(hidden)]
    const DTYPE: DType;
}

impl Sealed for f32 {}
impl Sealed for u32 {}

impl Element for f32 {
    const DTYPE: DType = DType::F32;
}

impl Element for u32 {
    const DTYPE: DType = DType::U32;
}

/// A sample's shape and element type, as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SampleType {
    pub(crate) dims: &'static [usize],
    pub(crate) dtype: DType,
}

impl SampleType {
    pub(crate) const fn of<S: Dims, T: Element>() -> Self {
        Self { dims: S::DIMS, dtype: T::DTYPE }
    }

    /// The number of values, saturating.
    pub(crate) fn elements(&self) -> usize {
        self.dims.iter().fold(1, |product, &size| product.saturating_mul(size))
    }
}

/// As `network!` writes it: `[28, 28]`, or `[64] u32`.
impl fmt::Display for SampleType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}{}", self.dims, if self.dtype == DType::U32 { " u32" } else { "" })
    }
}

/// One input or output of a network: a sample of shape `S` that holds `T`s.
///
/// It is only ever named, as in `M: Network<Input = Sample<D1<13>>>`.
pub struct Sample<S, T = f32>(PhantomData<(S, T)>);

/// What a network takes or gives: a [`Sample`], or a tuple of up to eight.
pub trait Samples: Sealed + 'static {
    /// A [`Batch`] of up to `N` of these, or a tuple of batches.
    type Batches<const N: usize>: Send + Sync + 'static;

    /// A reference to such a batch, or a tuple of references.
    type Refs<'a, const N: usize>: Copy;

    /// A [`Tensor`], or a tuple of them.
    type Tensors;

    /// A reference to a tensor, or a tuple of references.
    type TensorRefs<'a>;

    #[doc(hidden)]
    fn tensor_list<'a>(tensors: Self::TensorRefs<'a>) -> Vec<&'a Tensor>;

    #[doc(hidden)]
    fn tensors(list: &[Tensor]) -> Self::Tensors;

    #[doc(hidden)]
    const TYPES: &'static [SampleType];

    /// Empty batches.
    #[doc(hidden)]
    fn allocate<const N: usize>(device: &Device) -> Result<Self::Batches<N>>;

    #[doc(hidden)]
    fn refs<const N: usize>(batches: &Self::Batches<N>) -> Self::Refs<'_, N>;

    #[doc(hidden)]
    fn raw<'a, const N: usize>(batches: Self::Refs<'a, N>) -> impl AsRef<[&'a RawBatch]>;

    #[doc(hidden)]
    fn raw_mut<const N: usize>(batches: &mut Self::Batches<N>) -> impl AsMut<[&mut RawBatch]>;
}

impl<S: Dims, T: Element> Sealed for Sample<S, T> {}

impl<S: Dims, T: Element> Samples for Sample<S, T> {
    type Batches<const N: usize> = Batch<N, S, T>;
    type Refs<'a, const N: usize> = &'a Batch<N, S, T>;
    type Tensors = Tensor;
    type TensorRefs<'a> = &'a Tensor;

    fn tensor_list<'a>(tensor: Self::TensorRefs<'a>) -> Vec<&'a Tensor> {
        vec![tensor]
    }

    fn tensors(list: &[Tensor]) -> Tensor {
        list[0].clone()
    }

    const TYPES: &'static [SampleType] = &[SampleType::of::<S, T>()];

    fn allocate<const N: usize>(device: &Device) -> Result<Self::Batches<N>> {
        Batch::new(device)
    }

    fn refs<const N: usize>(batch: &Self::Batches<N>) -> Self::Refs<'_, N> {
        batch
    }

    fn raw<'a, const N: usize>(batch: Self::Refs<'a, N>) -> impl AsRef<[&'a RawBatch]> {
        [batch.raw()]
    }

    fn raw_mut<const N: usize>(batch: &mut Self::Batches<N>) -> impl AsMut<[&mut RawBatch]> {
        [batch.raw_mut()]
    }
}

macro_rules! tuple {
    ($($at:tt $S:ident $T:ident),*) => {
        impl<$($S: Dims, $T: Element),*> Sealed for ($(Sample<$S, $T>),*) {}

        impl<$($S: Dims, $T: Element),*> Samples for ($(Sample<$S, $T>),*) {
            type Batches<const N: usize> = ($(Batch<N, $S, $T>),*);
            type Refs<'a, const N: usize> = ($(&'a Batch<N, $S, $T>),*);
            type Tensors = ($(<Sample<$S, $T> as Samples>::Tensors),*);
            type TensorRefs<'a> = ($(<Sample<$S, $T> as Samples>::TensorRefs<'a>),*);

            fn tensor_list<'a>(tensors: Self::TensorRefs<'a>) -> Vec<&'a Tensor> {
                vec![$(tensors.$at),*]
            }

            fn tensors(list: &[Tensor]) -> Self::Tensors {
                ($(list[$at].clone()),*)
            }

            const TYPES: &'static [SampleType] = &[$(SampleType::of::<$S, $T>()),*];

            fn allocate<const N: usize>(device: &Device) -> Result<Self::Batches<N>> {
                Ok(($(Batch::<N, $S, $T>::new(device)?),*))
            }

            fn refs<const N: usize>(batches: &Self::Batches<N>) -> Self::Refs<'_, N> {
                ($(&batches.$at),*)
            }

            fn raw<'a, const N: usize>(batches: Self::Refs<'a, N>) -> impl AsRef<[&'a RawBatch]> {
                [$(batches.$at.raw()),*]
            }

            fn raw_mut<const N: usize>(batches: &mut Self::Batches<N>) -> impl AsMut<[&mut RawBatch]> {
                [$(batches.$at.raw_mut()),*]
            }
        }
    };
}

tuple!(0 S0 T0, 1 S1 T1);
tuple!(0 S0 T0, 1 S1 T1, 2 S2 T2);
tuple!(0 S0 T0, 1 S1 T1, 2 S2 T2, 3 S3 T3);
tuple!(0 S0 T0, 1 S1 T1, 2 S2 T2, 3 S3 T3, 4 S4 T4);
tuple!(0 S0 T0, 1 S1 T1, 2 S2 T2, 3 S3 T3, 4 S4 T4, 5 S5 T5);
tuple!(0 S0 T0, 1 S1 T1, 2 S2 T2, 3 S3 T3, 4 S4 T4, 5 S5 T5, 6 S6 T6);
tuple!(0 S0 T0, 1 S1 T1, 2 S2 T2, 3 S3 T3, 4 S4 T4, 5 S5 T5, 6 S6 T6, 7 S7 T7);
