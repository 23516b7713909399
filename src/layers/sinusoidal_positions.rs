use super::require;
use crate::Value;

/// Adds `sin(t / 10000^(2i / width))` to column `2i` of step `t`, and the cosine to column `2i + 1`, on a sequence
/// `[length, width]`. It has no parameters.
///
/// ```
/// # use soklyn::prelude::*;
/// network! { struct Net: [2, 2] -> [2, 2] { SinusoidalPositions } }
///
/// let net = Net::new(&Device::cpu(), 0)?;
/// let x = Batch::<1, _>::from_slice(net.device(), &[0.0; 4])?;
/// assert_eq!(format!("{:.3?}", net.forward(&x)?.to_vec()?), "[0.000, 1.000, 0.841, 0.540]");
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct SinusoidalPositions;

impl SinusoidalPositions {
    /// Applies the layer.
    pub const fn trace(self, x: Value<'_>) -> Value<'_> {
        if !require::sequence(x, "SinusoidalPositions") {
            return x;
        }
        let table = x.constant(0.0).expand(x.shape());
        let step = if let Some(position) = x.stream_position() { position } else { table.positions(0) };
        let half_column = table.positions(1).to_f32().scale(0.5);
        let pair = half_column.floor();
        let angle = step.to_f32().mul(pair.scale(-8.0 * std::f32::consts::LN_10 / x.dim(1) as f32).exp());
        x.add(pair.eq(half_column).select(angle.sin(), angle.cos()))
    }
}
