use crate::Value;

/// `y = eˣ / Σeˣ`, along the last axis of any shape.
///
/// The cross-entropy losses take logits, so leave it out of a network that trains with one.
///
/// ```
/// # use soklyn::prelude::*;
/// network! { struct Net: [3] -> [3] { Softmax } }
///
/// let net = Net::new(&Device::cpu(), 0)?;
/// let x = Batch::<1, _>::from_slice(net.device(), &[-1.0, 0.0, 2.0])?;
/// assert_eq!(format!("{:.3?}", net.forward(&x)?.to_vec()?), "[0.042, 0.114, 0.844]");
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Softmax;

impl Softmax {
    /// Applies the layer.
    pub const fn trace(self, x: Value<'_>) -> Value<'_> {
        x.softmax(-1)
    }
}
