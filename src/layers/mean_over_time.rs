use super::require;
use crate::Value;

/// The mean of a sequence's steps: `[length, width]` to `[width]`.
///
/// ```
/// # use soklyn::prelude::*;
/// network! { struct Net: (x: [3, 1], padding: [3]) -> [1] { MeanOverTime.padding_mask(padding) } }
///
/// let net = Net::new(&Device::cpu(), 0)?;
/// let x = Batch::<1, _>::from_slice(net.device(), &[1.0, 2.0, 99.0])?;
/// let padding = Batch::<1, _>::from_slice(net.device(), &[0.0, 0.0, 1.0])?;
/// assert_eq!(net.forward((&x, &padding))?.to_vec()?, [1.5]);
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct MeanOverTime<'g> {
    mask: Option<Value<'g>>,
}

/// A [`MeanOverTime`](struct@MeanOverTime) of every step.
pub const MeanOverTime: MeanOverTime<'static> = MeanOverTime { mask: None };

impl<'g> MeanOverTime<'g> {
    /// Leaves out the steps where this named value, `[length]`, is not 0. If that is all of them, it gives zeros.
    pub const fn padding_mask(self, mask: Value<'g>) -> Self {
        Self { mask: Some(mask) }
    }

    /// Applies the layer.
    pub const fn trace(self, x: Value<'g>) -> Value<'g> {
        if !(require::whole_sequence(x, "MeanOverTime") && require::padding_mask(x, self.mask)) {
            return x;
        }
        let Some(mask) = self.mask else { return x.mean(&[0]).squeeze(0) };
        let padding = mask.to_f32().unsqueeze(-1);
        x.masked_fill(padding, 0.0).sum(&[0]).div(padding.not().sum(&[0]).maximum(x.constant(1.0))).squeeze(0)
    }
}
