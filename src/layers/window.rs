//! The options of the layers that slide a window over an image.

/// The builder methods of a layer with the fields `kernel` and `sliding`, and the method `stride_hw`.
macro_rules! window_options {
    () => {
        /// A window of this height and width.
        pub const fn kernel_hw(mut self, height: usize, width: usize) -> Self {
            self.kernel = [height, width];
            self
        }

        /// The same [stride](Self::stride_hw) along both axes.
        pub const fn stride(self, stride: usize) -> Self {
            self.stride_hw(stride, stride)
        }

        /// The same padding on every side. The default is 0.
        pub const fn padding(self, padding: usize) -> Self {
            self.padding_hw(padding, padding)
        }

        /// The padding above and below, and that to the left and right.
        pub const fn padding_hw(self, height: usize, width: usize) -> Self {
            self.pads(height, width, height, width)
        }

        /// The padding on each side.
        pub const fn pads(mut self, top: usize, left: usize, bottom: usize, right: usize) -> Self {
            self.sliding = self.sliding.pads(top, left, bottom, right);
            self
        }
    };
}
pub(super) use window_options;

/// More builder methods, for a window whose taps can be spread.
macro_rules! dilation_options {
    () => {
        /// The distance between taps, along both axes. The default is 1.
        pub const fn dilation(self, dilation: usize) -> Self {
            self.dilation_hw(dilation, dilation)
        }

        /// The distance between taps, down and across.
        pub const fn dilation_hw(mut self, height: usize, width: usize) -> Self {
            self.sliding = self.sliding.dilation_hw(height, width);
            self
        }
    };
}
pub(super) use dilation_options;
