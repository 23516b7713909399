use crate::Value;

/// The values of a sample, in row-major order, in another shape of the same size.
///
/// ```
/// # use soklyn::prelude::*;
/// network! { struct Net: [4] -> [1, 2, 2] { Reshape([1, 2, 2]) } }
///
/// let net = Net::new(&Device::cpu(), 0)?;
/// let x = Batch::<1, _>::from_slice(net.device(), &[1.0, 2.0, 3.0, 4.0])?;
/// assert_eq!(net.forward(&x)?.to_vec()?, [1.0, 2.0, 3.0, 4.0]);
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Reshape<const RANK: usize> {
    shape: [usize; RANK],
}

/// A [`Reshape`](struct@Reshape) to this shape.
pub const fn Reshape<const RANK: usize>(shape: [usize; RANK]) -> Reshape<RANK> {
    Reshape { shape }
}

impl<const RANK: usize> Reshape<RANK> {
    /// Applies the layer.
    pub const fn trace(self, x: Value<'_>) -> Value<'_> {
        x.reshape(&self.shape)
    }
}
