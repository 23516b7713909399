use crate::Value;

/// Reorders the axes of a sample: axis `i` of the result is axis `axes[i]` of the input.
///
/// `Permute([2, 0, 1])` turns a channels-last `[H, W, C]` image into the `[C, H, W]` that other layers take.
///
/// ```
/// # use soklyn::prelude::*;
/// network! { struct Net: [1, 2, 3] -> [3, 1, 2] { Permute([2, 0, 1]) } }
///
/// let net = Net::new(&Device::cpu(), 0)?;
/// let x = Batch::<1, _>::from_slice(net.device(), &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?;
/// assert_eq!(net.forward(&x)?.to_vec()?, [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Permute<const RANK: usize> {
    axes: [usize; RANK],
}

/// A [`Permute`](struct@Permute) to this order, which lists each axis once.
pub const fn Permute<const RANK: usize>(axes: [usize; RANK]) -> Permute<RANK> {
    Permute { axes }
}

impl<const RANK: usize> Permute<RANK> {
    /// Applies the layer.
    pub const fn trace(self, x: Value<'_>) -> Value<'_> {
        x.permute(&self.axes)
    }
}
