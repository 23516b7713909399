use crate::Value;

/// `y = max(x, 0)`, at each element of any shape.
///
/// ```
/// # use soklyn::prelude::*;
/// network! { struct Net: [3] -> [3] { Relu } }
///
/// let net = Net::new(&Device::cpu(), 0)?;
/// let x = Batch::<1, _>::from_slice(net.device(), &[-1.0, 0.0, 2.0])?;
/// assert_eq!(net.forward(&x)?.to_vec()?, [0.0, 0.0, 2.0]);
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Relu;

impl Relu {
    /// Applies the layer.
    pub const fn trace(self, x: Value<'_>) -> Value<'_> {
        x.relu()
    }
}
