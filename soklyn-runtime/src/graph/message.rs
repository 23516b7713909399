//! Text that can be put together at compile time.

use std::fmt;

/// Text with numbers in it, built by `const fn`s. What does not fit in `N` bytes is dropped.
///
/// A layer reports a shape that it cannot take by giving one to [`Value::fail`](super::Value::fail).
#[derive(Clone, Copy)]
pub struct Message<const N: usize = 400> {
    bytes: [u8; N],
    len: usize,
}

impl Message {
    /// A message that starts with this text.
    pub const fn new(text: &str) -> Self {
        Self::EMPTY.text(text)
    }
}

impl<const N: usize> Message<N> {
    #[doc(hidden)]
    pub const EMPTY: Self = Self { bytes: [0; N], len: 0 };

    /// Appends text.
    pub const fn text(mut self, text: &str) -> Self {
        let mut len = if text.len() < N - self.len { text.len() } else { N - self.len };
        while !text.is_char_boundary(len) {
            len -= 1;
        }
        let free = self.bytes.split_at_mut(self.len).1;
        free.split_at_mut(len).0.copy_from_slice(text.as_bytes().split_at(len).0);
        self.len += len;
        self
    }

    /// Appends a number.
    pub const fn number(self, number: usize) -> Self {
        let leading = if number >= 10 { self.number(number / 10) } else { self };
        leading.text("0123456789".split_at(number % 10).1.split_at(1).0)
    }

    /// Appends a float, to about six digits.
    pub const fn decimal(mut self, number: f32) -> Self {
        self = self.text(if number < 0.0 { "-" } else { "" });
        if !number.is_finite() {
            return self.text(if number.is_nan() { "NaN" } else { "inf" });
        }
        let (mut size, mut exponent) = (number.abs() as f64, 0);
        if size >= 1e6 || (size > 0.0 && size < 1e-3) {
            while size >= 9.999_995 {
                (size, exponent) = (size / 10.0, exponent + 1);
            }
            while size < 0.999_999_5 {
                (size, exponent) = (size * 10.0, exponent - 1);
            }
        }
        let mut unit = if size < 1.0 { 1_000_000 } else { 100_000 };
        let mut rest = (size * unit as f64 + 0.5) as u64;
        self = self.number((rest / unit) as usize).text(if rest.is_multiple_of(unit) { "" } else { "." });
        while !rest.is_multiple_of(unit) {
            (rest, unit) = (rest % unit, unit / 10);
            self = self.number((rest / unit) as usize);
        }
        if exponent == 0 { self } else { self.text("e").signed(exponent) }
    }

    /// Appends a shape, as `[3, 28, 28]`.
    pub const fn shape(mut self, dims: &[usize]) -> Self {
        self = self.text("[");
        let mut axis = 0;
        while axis < dims.len() {
            self = self.text(if axis == 0 { "" } else { ", " }).number(dims[axis]);
            axis += 1;
        }
        self.text("]")
    }

    #[doc(hidden)]
    pub const fn signed(self, number: isize) -> Self {
        self.text(if number < 0 { "-" } else { "" }).number(number.unsigned_abs())
    }

    /// The text so far.
    pub const fn as_str(&self) -> &str {
        // SAFETY: `text` copies whole characters, and `truncated` is only given earlier lengths.
        unsafe { str::from_utf8_unchecked(self.bytes.split_at(self.len).0) }
    }

    pub(super) const fn truncated(mut self, earlier_len: usize) -> Self {
        self.len = earlier_len;
        self
    }
}

impl<const N: usize> fmt::Debug for Message<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}
