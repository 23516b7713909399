use crate::Value;

/// Some neighbouring positions of one axis.
///
/// ```
/// # use soklyn::prelude::*;
/// network! { struct Net: [4] -> [2] { Narrow(0, 1, 2) } }
///
/// let net = Net::new(&Device::cpu(), 0)?;
/// let x = Batch::<1, _>::from_slice(net.device(), &[1.0, 2.0, 3.0, 4.0])?;
/// assert_eq!(net.forward(&x)?.to_vec()?, [2.0, 3.0]);
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Narrow {
    axis: isize,
    start: usize,
    len: usize,
}

/// A [`Narrow`](struct@Narrow) to `len` positions from `start`. A negative axis counts from the last.
pub const fn Narrow(axis: isize, start: usize, len: usize) -> Narrow {
    Narrow { axis, start, len }
}

impl Narrow {
    /// Applies the layer.
    pub const fn trace(self, x: Value<'_>) -> Value<'_> {
        x.narrow(self.axis, self.start, self.len)
    }
}
