use crate::Value;

/// `y = x + other`, for a named value. The two shapes broadcast as NumPy's do.
///
/// ```
/// # use soklyn::prelude::*;
/// network! { struct Net: [2] -> [2] { as x, Relu, Add(x) } }
///
/// let net = Net::new(&Device::cpu(), 0)?;
/// let x = Batch::<1, _>::from_slice(net.device(), &[-1.0, 3.0])?;
/// assert_eq!(net.forward(&x)?.to_vec()?, [-1.0, 6.0]);
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Add<'g> {
    other: Value<'g>,
}

/// An [`Add`](struct@Add) with an input of the network, or with a value named by `as`.
pub const fn Add(other: Value<'_>) -> Add<'_> {
    Add { other }
}

impl<'g> Add<'g> {
    /// Applies the layer.
    pub const fn trace(self, x: Value<'g>) -> Value<'g> {
        x.add(self.other)
    }
}
