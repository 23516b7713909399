use super::require;
use super::window::{dilation_options, window_options};
use crate::{Sliding, Value};

/// The largest value in each window of each channel: `[C, H, W]` to `[C, H', W']`, sized as by a convolution.
///
/// Padding is never chosen, and is at most half the window. The first of equal values gets the gradient.
///
/// ```
/// # use soklyn::prelude::*;
/// network! { struct Net: [1, 2, 4] -> [1, 1, 2] { MaxPool2d(2) } }
///
/// let net = Net::new(&Device::cpu(), 0)?;
/// let x = Batch::<1, _>::from_slice(net.device(), &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0])?;
/// assert_eq!(net.forward(&x)?.to_vec()?, [6.0, 8.0]);
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct MaxPool2d {
    kernel: [usize; 2],
    stride: Option<[usize; 2]>,
    sliding: Sliding,
}

/// A [`MaxPool2d`](struct@MaxPool2d) over square windows that do not overlap.
pub const fn MaxPool2d(kernel: usize) -> MaxPool2d {
    MaxPool2d { kernel: [kernel; 2], stride: None, sliding: Sliding::new() }
}

impl MaxPool2d {
    window_options!();
    dilation_options!();

    /// The distance between positions of the window, down and across. The default is the window's size.
    pub const fn stride_hw(self, height: usize, width: usize) -> Self {
        Self { stride: Some([height, width]), ..self }
    }

    /// Applies the layer.
    pub const fn trace(self, x: Value<'_>) -> Value<'_> {
        if !require::image(x, "MaxPool2d") {
            return x;
        }
        let [height, width] = if let Some(stride) = self.stride { stride } else { self.kernel };
        x.max_pool2d(self.kernel, self.sliding.stride_hw(height, width))
    }
}
