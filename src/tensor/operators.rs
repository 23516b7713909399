//! Arithmetic operators on tensors, references and numbers.

use super::Tensor;
use super::extend::apply;
use soklyn_runtime::graph::Value;
use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};
use std::panic::Location;

/// What can stand on the right of a tensor in an operation: a [`Tensor`], a reference to one, or an `f32`.
pub trait Operand {
    #[doc(hidden)]
    fn as_operand(&self) -> Either<'_>;
}

pub enum Either<'a> {
    Tensor(&'a Tensor),
    Number(f32),
}

impl Operand for Tensor {
    fn as_operand(&self) -> Either<'_> {
        Either::Tensor(self)
    }
}

impl Operand for &Tensor {
    fn as_operand(&self) -> Either<'_> {
        Either::Tensor(self)
    }
}

impl Operand for f32 {
    fn as_operand(&self) -> Either<'_> {
        Either::Number(*self)
    }
}

impl Tensor {
    #[track_caller]
    pub(super) fn combine(&self, other: Either<'_>, operation: for<'g> fn(Value<'g>, Value<'g>) -> Value<'g>) -> Self {
        match other {
            Either::Tensor(other) => apply(Location::caller(), &[self, other], &mut |x| operation(x[0], x[1])),
            Either::Number(other) => {
                apply(Location::caller(), &[self], &mut |x| operation(x[0], x[0].full_like(other)))
            }
        }
    }

    /// An operand as a tensor on this one's device.
    #[track_caller]
    pub(super) fn operand(&self, operand: Either<'_>) -> Self {
        match operand {
            Either::Tensor(tensor) => tensor.clone(),
            Either::Number(number) => self.map(|x| x.constant(number)),
        }
    }
}

macro_rules! operators {
    ($($operator:ident::$method:ident, $assigning:ident::$assign:ident;)*) => {$(
        operators!(@on $operator::$method, Tensor);
        operators!(@on $operator::$method, &Tensor);

        impl<O: Operand> $assigning<O> for Tensor {
            #[track_caller]
            fn $assign(&mut self, other: O) {
                *self = Tensor::$method(self, other);
            }
        }
    )*};
    (@on $operator:ident::$method:ident, $tensor:ty) => {
        impl<O: Operand> $operator<O> for $tensor {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: O) -> Tensor {
                Tensor::$method(&self, other)
            }
        }

        impl $operator<$tensor> for f32 {
            type Output = Tensor;

            #[track_caller]
            fn $method(self, other: $tensor) -> Tensor {
                other.combine(Either::Number(self), |tensor, number| Value::$method(number, tensor))
            }
        }
    };
}

operators! {
    Add::add, AddAssign::add_assign;
    Sub::sub, SubAssign::sub_assign;
    Mul::mul, MulAssign::mul_assign;
    Div::div, DivAssign::div_assign;
}

impl Neg for Tensor {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        Self::neg(&self)
    }
}

impl Neg for &Tensor {
    type Output = Tensor;

    #[track_caller]
    fn neg(self) -> Tensor {
        Tensor::neg(self)
    }
}
