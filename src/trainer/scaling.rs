//! Dynamic loss scaling, which keeps `f16` gradients within range. The constants are those of PyTorch's `GradScaler`.

use super::status::Verdict;
use crate::params::{Bindings, Entry};
use soklyn_runtime::Result;
use soklyn_runtime::device::Buffer;
use soklyn_runtime::graph::Value;

const FIRST: f32 = 65536.0;
/// The good steps in a row after which the factor doubles.
const STREAK: u32 = 2000;
/// At this factor an overflow is no longer put down to scaling, and is reported.
pub(super) const SMALLEST: f32 = 1.0;
/// Gradients of zero never overflow, and would let the factor grow without end.
pub(super) const LARGEST: f32 = 4_294_967_296.0;

pub(super) struct LossScale {
    /// What the loss is multiplied by: a power of two, so that dividing the gradients by it is exact.
    pub factor: Entry,
    pub streak: Entry,
}

impl LossScale {
    pub fn new(sibling: &Buffer) -> Result<Self> {
        let streak = Entry::counter(sibling, "loss_scale_streak")?;
        Ok(Self { factor: Entry::scalar(sibling, "loss_scale", FIRST)?, streak })
    }

    /// 1 if a lower factor may cure an overflow.
    pub fn can_fall(factor: Value<'_>) -> Value<'_> {
        factor.gt(factor.constant(SMALLEST))
    }

    /// Halves the factor after an overflow, and doubles it after a streak. `factor` is what `bindings` has read of it.
    pub fn trace<'g>(&self, bindings: &mut Bindings, factor: Value<'g>, verdict: Verdict<'g>) {
        let graph = factor.graph();
        let streak = bindings.read(graph, &self.streak);
        let longer = streak + graph.integer(1);
        let grows = longer.ge(graph.integer(STREAK));
        let grown = grows.select((factor * 2.0).minimum(graph.constant(LARGEST)), factor);
        graph.assign(factor, verdict.excused.select(factor * 0.5, grown), verdict.bad.not());
        graph.assign(streak, (verdict.excused + grows).select(graph.integer(0), longer), verdict.bad.not());
    }
}
