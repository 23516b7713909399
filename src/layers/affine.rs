//! The trained scale and shift that follow a norm.

use crate::{Init, Param, Value};

/// Declares `weight`, which starts at 1.
pub(super) const fn scale(x: Value<'_>, size: usize) -> Value<'_> {
    x.declare(Param::new("weight", &[size], Init::Constant(1.0)).norm())
}

/// Declares `bias`, which starts at 0.
pub(super) const fn shift(x: Value<'_>, size: usize) -> Value<'_> {
    x.declare(Param::new("bias", &[size], Init::Constant(0.0)).norm())
}
