use crate::Value;
use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, SQRT_2};

/// `y = x · (1 + erf(x / √2)) / 2`, at each element of any shape.
///
/// ```
/// # use soklyn::prelude::*;
/// network! { struct Net: [3] -> [3] { Gelu } }
///
/// let net = Net::new(&Device::cpu(), 0)?;
/// let x = Batch::<1, _>::from_slice(net.device(), &[-1.0, 0.0, 2.0])?;
/// assert_eq!(format!("{:.3?}", net.forward(&x)?.to_vec()?), "[-0.159, 0.000, 1.954]");
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Gelu {
    tanh: bool,
}

/// The exact [`Gelu`](struct@Gelu).
pub const Gelu: Gelu = Gelu { tanh: false };

impl Gelu {
    /// Uses `y = x · (1 + tanh(√(2/π) · (x + 0.044715·x³))) / 2`, as GPT-2 does.
    pub const fn tanh(self) -> Self {
        Self { tanh: true }
    }

    /// Applies the layer.
    pub const fn trace(self, x: Value<'_>) -> Value<'_> {
        if self.tanh {
            // (1 + tanh(u)) / 2 is sigmoid(2u), which takes fewer operations.
            x.mul(x.square().scale(0.044715).shift(1.0).mul(x).scale(SQRT_2 * FRAC_2_SQRT_PI).sigmoid())
        } else {
            x.mul(x.scale(FRAC_1_SQRT_2).erf().scale(0.5).shift(0.5))
        }
    }
}
