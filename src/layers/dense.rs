use super::require;
use super::weights::{WeightOptions, weight_options};
use crate::Value;

/// `y = x·Wᵀ + b` along the last axis: `[.., in]` to `[.., out]`. PyTorch's `Linear`.
///
/// Its parameters are `weight`, `[out, in]`, and `bias`, `[out]`.
///
/// ```
/// # use soklyn::prelude::*;
/// network! { struct Net: [2] -> [1] { fc: Dense(1) } }
///
/// let net = Net::new(&Device::cpu(), 0)?;
/// net.params().set("fc.weight", &[1.0, 2.0])?;
/// net.params().set("fc.bias", &[0.5])?;
/// let x = Batch::<1, _>::from_slice(net.device(), &[3.0, 4.0])?;
/// assert_eq!(net.forward(&x)?.to_vec()?, [11.5]);
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Dense {
    out: usize,
    weights: WeightOptions,
}

/// A [`Dense`](struct@Dense) layer that gives `out` values.
pub const fn Dense(out: usize) -> Dense {
    Dense { out, weights: WeightOptions::DEFAULT }
}

impl Dense {
    weight_options!();

    /// Applies the layer.
    pub const fn trace(self, x: Value<'_>) -> Value<'_> {
        if !(require::an_axis(x, "Dense") && require::positive(x, "width", self.out)) {
            return x;
        }
        let weight = self.weights.weight(x, &[self.out, x.dim(-1)], &[1, 0]);
        self.weights.biased(x.matmul(weight.transpose(0, 1)), weight)
    }
}
