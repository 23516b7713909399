use super::require;
use super::window::window_options;
use crate::{Sliding, Value};

/// The mean of each window of each channel: `[C, H, W]` to `[C, H', W']`, sized as by a convolution.
///
/// Padding counts as zeros, and is at most half the window.
///
/// ```
/// # use soklyn::prelude::*;
/// network! { struct Net: [1, 2, 4] -> [1, 1, 2] { AvgPool2d(2) } }
///
/// let net = Net::new(&Device::cpu(), 0)?;
/// let x = Batch::<1, _>::from_slice(net.device(), &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0])?;
/// assert_eq!(net.forward(&x)?.to_vec()?, [3.5, 5.5]);
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct AvgPool2d {
    kernel: [usize; 2],
    stride: Option<[usize; 2]>,
    sliding: Sliding,
}

/// An [`AvgPool2d`](struct@AvgPool2d) over square windows that do not overlap.
pub const fn AvgPool2d(kernel: usize) -> AvgPool2d {
    AvgPool2d { kernel: [kernel; 2], stride: None, sliding: Sliding::new() }
}

impl AvgPool2d {
    window_options!();

    /// The distance between positions of the window, down and across. The default is the window's size.
    pub const fn stride_hw(self, height: usize, width: usize) -> Self {
        Self { stride: Some([height, width]), ..self }
    }

    /// Applies the layer.
    pub const fn trace(self, x: Value<'_>) -> Value<'_> {
        if !require::image(x, "AvgPool2d") {
            return x;
        }
        let [height, width] = if let Some(stride) = self.stride { stride } else { self.kernel };
        x.avg_pool2d(self.kernel, self.sliding.stride_hw(height, width))
    }
}
