use crate::Value;

/// `y = x · tanh(log(1 + eˣ))`, at each element of any shape.
///
/// ```
/// # use soklyn::prelude::*;
/// network! { struct Net: [3] -> [3] { Mish } }
///
/// let net = Net::new(&Device::cpu(), 0)?;
/// let x = Batch::<1, _>::from_slice(net.device(), &[-1.0, 0.0, 2.0])?;
/// assert_eq!(format!("{:.3?}", net.forward(&x)?.to_vec()?), "[-0.303, 0.000, 1.944]");
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Mish;

impl Mish {
    /// Applies the layer.
    pub const fn trace(self, x: Value<'_>) -> Value<'_> {
        x.mul(x.softplus().tanh())
    }
}
