use super::require;
use crate::Value;

/// In training, zeroes each element with probability `p` and divides the others by `1 - p`. In prediction, `y = x`.
///
/// It takes any shape. For one seed, every device drops the same elements.
///
/// ```
/// # use soklyn::prelude::*;
/// network! { struct Net: [3] -> [3] { Dropout(0.5) } }
///
/// let net = Net::new(&Device::cpu(), 0)?;
/// let x = Batch::<1, _>::from_slice(net.device(), &[1.0, 2.0, 3.0])?;
/// assert_eq!(net.forward(&x)?.to_vec()?, [1.0, 2.0, 3.0]);
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Dropout {
    p: f32,
}

/// A [`Dropout`](struct@Dropout) that drops with probability `p`, which must be in [0, 1).
pub const fn Dropout(p: f32) -> Dropout {
    Dropout { p }
}

impl Dropout {
    /// Applies the layer.
    pub const fn trace(self, x: Value<'_>) -> Value<'_> {
        if !require::probability(x, self.p) || !x.is_training() || self.p == 0.0 {
            return x;
        }
        x.scale(1.0 / (1.0 - self.p)).masked_fill(x.uniform_like().lt(x.full_like(self.p)), 0.0)
    }
}
