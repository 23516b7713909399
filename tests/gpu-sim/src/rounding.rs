//! Conversions between float formats, and arithmetic, in each of PTX's rounding modes.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    NearestEven,
    NearestAway,
    Zero,
    Down,
    Up,
}

impl Rounding {
    /// Rounds to a whole number.
    #[inline]
    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::NearestEven => value.round_ties_even(),
            Self::NearestAway => value.round(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }

    /// Whether this directed mode takes an inexact value of the given sign towards zero.
    fn truncates(self, negative: bool) -> bool {
        self == Self::Zero || self == if negative { Self::Up } else { Self::Down }
    }
}

/// An IEEE 754 binary format, by the widths of its fields.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Format {
    exponent: u32,
    fraction: u32,
}

pub const F16: Format = Format { exponent: 5, fraction: 10 };
pub const BF16: Format = Format { exponent: 8, fraction: 7 };
pub const TF32: Format = Format { exponent: 8, fraction: 10 };
pub const F32: Format = Format { exponent: 8, fraction: 23 };
pub const F64: Format = Format { exponent: 11, fraction: 52 };

impl Format {
    #[inline]
    pub fn bits(self) -> u32 {
        1 + self.exponent + self.fraction
    }

    #[inline]
    pub fn sign_bit(self) -> u64 {
        1 << (self.bits() - 1)
    }

    #[inline]
    pub fn infinity(self) -> u64 {
        ((1 << self.exponent) - 1) << self.fraction
    }

    /// Whether this format holds every value of `other`.
    pub fn holds(self, other: Self) -> bool {
        self.exponent >= other.exponent && self.fraction >= other.fraction
    }

    /// Replaces a subnormal by the zero of its sign.
    #[inline]
    pub fn flush(self, bits: u64) -> u64 {
        if bits & self.infinity() == 0 { bits & self.sign_bit() } else { bits }
    }

    #[inline]
    pub fn decode(self, bits: u64) -> f64 {
        match self {
            F16 => f16_to_f32(bits as u16).into(),
            BF16 => bf16_to_f32(bits as u16).into(),
            F32 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        }
    }

    /// Rounds `exact` to this format. A NaN becomes the canonical one.
    #[inline]
    pub fn encode(self, exact: Exact, rounding: Rounding) -> u64 {
        if exact.nearest.is_nan() {
            return self.sign_bit() - 1;
        }
        if self == F64 {
            return exact.rounded(rounding).to_bits();
        }
        let value = exact.to_odd();
        let negative = value.is_sign_negative();
        let sign = if negative { self.sign_bit() } else { 0 };
        if value.is_infinite() {
            return sign | self.infinity();
        }
        let least_exponent = 2 - (1 << (self.exponent - 1));
        let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).max(least_exponent);
        let per_unit = f64::from_bits(((1023 + self.fraction as i32 - exponent).max(1) as u64) << 52);
        let units = rounding.to_integer(value * per_unit).abs() as u64;
        // The leading unit of a normal number, and any carry, add into the exponent field.
        let magnitude = (((exponent - least_exponent) as u64) << self.fraction) + units;
        sign | magnitude.min(self.infinity() - u64::from(rounding.truncates(negative)))
    }
}

#[inline]
pub fn f16_to_f32(bits: u16) -> f32 {
    let magnitude = u32::from(bits & 0x7fff);
    let subnormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
    let rebias = if magnitude >= 0x7c00 { 255 - 31 } else { 127 - 15 };
    let widened = if magnitude < 0x400 { subnormal } else { (magnitude << 13) + (rebias << 23) };
    f32::from_bits(widened | u32::from(bits & 0x8000) << 16)
}

#[inline]
pub fn bf16_to_f32(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

/// A real number, as the nearest `f64` and the side on which the rest of it lies.
#[derive(Clone, Copy)]
pub struct Exact {
    pub nearest: f64,
    /// Has the sign of the number minus `nearest`. Zero or NaN means that nothing was lost.
    rest: f64,
}

impl From<f64> for Exact {
    #[inline]
    fn from(nearest: f64) -> Self {
        Self { nearest, rest: 0.0 }
    }
}

impl Exact {
    pub fn integer(value: i128) -> Self {
        let nearest = value as f64;
        Self { nearest, rest: (value - nearest as i128) as f64 }
    }

    /// Knuth's two-sum. `rounding` only decides the sign of a zero from cancellation.
    #[inline]
    pub fn sum(a: f64, b: f64, rounding: Rounding) -> Self {
        let nearest = if rounding == Rounding::Down { -(-a - b) } else { a + b };
        let b_part = nearest - a;
        Self { nearest, rest: (a - (nearest - b_part)) + (b - b_part) }
    }

    #[inline]
    pub fn product(a: f64, b: f64) -> Self {
        Self { nearest: a * b, rest: a.mul_add(b, -(a * b)) }
    }

    #[inline]
    pub fn fused(a: f64, b: f64, c: f64, rounding: Rounding) -> Self {
        let product = Self::product(a, b);
        let sum = Self::sum(product.nearest, c, rounding);
        if product.rest == 0.0 {
            return sum;
        }
        let nearest = a.mul_add(b, c);
        Self { nearest, rest: ((sum.nearest - nearest) + sum.rest) + product.rest }
    }

    #[inline]
    pub fn quotient(a: f64, b: f64) -> Self {
        Self { nearest: a / b, rest: (-(a / b)).mul_add(b, a) * b.signum() }
    }

    #[inline]
    pub fn square_root(a: f64) -> Self {
        Self { nearest: a.sqrt(), rest: (-a.sqrt()).mul_add(a.sqrt(), a) }
    }

    /// The other `f64` that brackets the number, or `nearest` itself when that is exact.
    #[inline]
    fn neighbour(self) -> f64 {
        match self.rest {
            rest if rest > 0.0 => self.nearest.next_up(),
            rest if rest < 0.0 => self.nearest.next_down(),
            _ => self.nearest,
        }
    }

    /// Rounding to an odd last bit makes a second rounding, to a narrower format, the same as a single one.
    #[inline]
    fn to_odd(self) -> f64 {
        if self.nearest.to_bits() & 1 == 1 { self.nearest } else { self.neighbour() }
    }

    fn rounded(self, rounding: Rounding) -> f64 {
        let neighbour = self.neighbour();
        let directed = !matches!(rounding, Rounding::NearestEven | Rounding::NearestAway);
        let smaller = neighbour.abs() < self.nearest.abs();
        if directed && smaller == rounding.truncates(neighbour.is_sign_negative()) { neighbour } else { self.nearest }
    }
}
