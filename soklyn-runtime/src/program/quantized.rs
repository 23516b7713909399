//! The convolution of 8-bit integers, as ONNX's `QLinearConv` defines it.

use super::{TensorId, Window};

/// Each result is `clamp(rint(sum as f32 * scale) + output_zero)`, where `sum` is the bias plus the products of the
/// signal and the filter, each less its zero point. Every device gives the same bytes.
///
/// All four tensors are `u32`. Bytes are packed into them in the order of memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Quantized {
    /// The number of images.
    pub images: usize,
    /// The geometry. Padding holds the signal's zero point.
    pub window: Window,
    /// The channels of the signal.
    pub in_channels: usize,
    /// The number of filters.
    pub out_channels: usize,
    /// Both sets of channels split into this many equal runs, and only matching runs meet.
    pub groups: usize,
    /// Whether the signal and the output are `[images, channels, height, width]` rather than channels-last.
    pub channels_first: bool,
    /// At most [`MAX_ELEMENTS`](super::MAX_ELEMENTS) `i8`s.
    pub signal: TensorId,
    /// Likewise.
    pub output: TensorId,
    /// `[kernel.., quads, out_channels]` words, each four `i8` channels of one filter. Spare bytes are 0.
    pub filters: TensorId,
    /// `[rows, out_channels]`, with the rows of [`FilterRow`].
    pub table: TensorId,
    /// The zero point of the signal.
    pub signal_zero: i8,
    /// That of the output.
    pub output_zero: i8,
    /// Whether every filter's zero point is 0.
    pub symmetric: bool,
    /// No sum, without its bias, can be further from 0 than this. With its bias, none overflows an `i32`.
    pub largest_sum: u32,
}

/// What [`Quantized::table`] holds for each filter.
#[derive(Clone, Copy, Debug)]
pub enum FilterRow {
    /// Its `i32` zero point.
    Zero,
    /// The `i32` sum of its values, each less the zero point.
    Total,
    /// Its `i32` bias.
    Bias,
    /// A finite `f32`: the signal's scale times the filter's, over the output's.
    Scale,
}

impl FilterRow {
    /// The number of rows.
    pub const COUNT: usize = 4;
}

impl Quantized {
    /// The channels that one filter reads.
    pub fn depth(&self) -> usize {
        self.in_channels / self.groups
    }

    /// The words that hold them.
    pub fn quads(&self) -> usize {
        self.depth().div_ceil(4)
    }

    /// The element of the table at which a row starts.
    pub fn row(&self, row: FilterRow) -> usize {
        row as usize * self.out_channels
    }
}
