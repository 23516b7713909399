use crate::Value;

/// `y = x · other`, for a named value. The two shapes broadcast as NumPy's do.
///
/// A `[C, 1, 1]` gate thus scales each channel of a `[C, H, W]` image.
///
/// ```
/// # use soklyn::prelude::*;
/// network! { struct Net: [2] -> [2] { as x, LeakyRelu(2.0), Mul(x) } }
///
/// let net = Net::new(&Device::cpu(), 0)?;
/// let x = Batch::<1, _>::from_slice(net.device(), &[-1.0, 3.0])?;
/// assert_eq!(net.forward(&x)?.to_vec()?, [2.0, 9.0]);
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Mul<'g> {
    other: Value<'g>,
}

/// A [`Mul`](struct@Mul) with an input of the network, or with a value named by `as`.
pub const fn Mul(other: Value<'_>) -> Mul<'_> {
    Mul { other }
}

impl<'g> Mul<'g> {
    /// Applies the layer.
    pub const fn trace(self, x: Value<'g>) -> Value<'g> {
        x.mul(self.other)
    }
}
