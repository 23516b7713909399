use super::{affine, require};
use crate::Value;

/// `y = x / √(mean(x²) + eps) · weight`, over the last axis of any shape.
///
/// Its parameter is `weight`, which has the size of that axis.
///
/// ```
/// # use soklyn::prelude::*;
/// network! { struct Net: [2] -> [2] { RmsNorm } }
///
/// let net = Net::new(&Device::cpu(), 0)?;
/// let x = Batch::<1, _>::from_slice(net.device(), &[3.0, 4.0])?;
/// assert_eq!(format!("{:.3?}", net.forward(&x)?.to_vec()?), "[0.849, 1.131]");
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct RmsNorm {
    eps: f32,
}

/// An [`RmsNorm`](struct@RmsNorm) with PyTorch's defaults.
pub const RmsNorm: RmsNorm = RmsNorm { eps: f32::EPSILON };

impl RmsNorm {
    /// What is added to the mean square. The default is `f32::EPSILON`.
    pub const fn eps(self, eps: f32) -> Self {
        Self { eps }
    }

    /// Applies the layer.
    pub const fn trace(self, x: Value<'_>) -> Value<'_> {
        if !(require::an_axis(x, "RmsNorm") && require::eps(x, self.eps)) {
            return x;
        }
        x.mul(x.square().mean(&[-1]).shift(self.eps).sqrt().recip()).mul(affine::scale(x, x.dim(-1)))
    }
}
