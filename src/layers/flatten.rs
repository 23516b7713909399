use crate::Value;

/// All the values of a sample as one vector, in row-major order: `[C, H, W]` to `[C·H·W]`.
///
/// ```
/// # use soklyn::prelude::*;
/// network! { struct Net: [2, 1, 2] -> [4] { Flatten } }
///
/// let net = Net::new(&Device::cpu(), 0)?;
/// let x = Batch::<1, _>::from_slice(net.device(), &[1.0, 2.0, 3.0, 4.0])?;
/// assert_eq!(net.forward(&x)?.to_vec()?, [1.0, 2.0, 3.0, 4.0]);
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Flatten;

impl Flatten {
    /// Applies the layer.
    pub const fn trace(self, x: Value<'_>) -> Value<'_> {
        x.reshape(&[x.elements()])
    }
}
