//! Layers on images work with the channels last, between two permutations that cancel from one layer to the next.

use crate::{Message, Value};
use soklyn_runtime::graph::MAX_RANK;

/// Moves the first axis to the end.
pub(super) const fn to_last(x: Value<'_>) -> Value<'_> {
    rotated(x, 1)
}

/// Undoes [`to_last`].
pub(super) const fn to_first(x: Value<'_>) -> Value<'_> {
    rotated(x, x.rank().saturating_sub(1))
}

const fn rotated(x: Value<'_>, by: usize) -> Value<'_> {
    let (mut axes, mut axis) = ([0; MAX_RANK], 0);
    while axis < x.rank() {
        axes[axis] = (axis + by) % x.rank();
        axis += 1;
    }
    x.permute(axes.split_at(x.rank()).0)
}

/// Every axis but the last.
pub(super) const fn other_axes(x: Value<'_>) -> &'static [isize] {
    [0, 1, 2, 3, 4, 5, 6].split_at(x.rank().saturating_sub(1)).0
}

/// The `f32`s 0, 1, … `count - 1`, from which to compute positions along an axis of `x`.
pub(super) const fn counting(x: Value<'_>, count: usize) -> Value<'_> {
    const EXACT: usize = 1 << f32::MANTISSA_DIGITS;
    if count > EXACT {
        x.fail(Message::new("an axis would have ").number(count).text(" positions; the most here is ").number(EXACT));
    }
    x.constant(0.0).expand(&[count]).positions(0).to_f32()
}
