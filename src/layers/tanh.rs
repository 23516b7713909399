use crate::Value;

/// `y = tanh(x)`, at each element of any shape.
///
/// ```
/// # use soklyn::prelude::*;
/// network! { struct Net: [3] -> [3] { Tanh } }
///
/// let net = Net::new(&Device::cpu(), 0)?;
/// let x = Batch::<1, _>::from_slice(net.device(), &[-1.0, 0.0, 2.0])?;
/// assert_eq!(format!("{:.3?}", net.forward(&x)?.to_vec()?), "[-0.762, 0.000, 0.964]");
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Tanh;

impl Tanh {
    /// Applies the layer.
    pub const fn trace(self, x: Value<'_>) -> Value<'_> {
        x.tanh()
    }
}
