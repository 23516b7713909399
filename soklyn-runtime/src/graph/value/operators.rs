//! Operators on values, for code that need not be `const`: losses, optimizers and gradient rules.

use super::Value;
use std::ops::{Add, Div, Mul, Neg, Sub};

macro_rules! operator {
    ($($operator:ident::$method:ident),*) => {$(
        impl $operator for Value<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Value::$method(self, other)
            }
        }

        impl $operator<f32> for Value<'_> {
            type Output = Self;

            fn $method(self, other: f32) -> Self {
                Value::$method(self, self.full_like(other))
            }
        }

        impl<'g> $operator<Value<'g>> for f32 {
            type Output = Value<'g>;

            fn $method(self, other: Value<'g>) -> Value<'g> {
                Value::$method(other.full_like(self), other)
            }
        }
    )*};
}

operator!(Add::add, Sub::sub, Mul::mul, Div::div);

impl Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        Value::neg(self)
    }
}
