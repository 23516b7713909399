//! Floating-point arithmetic.

use super::{Decoder, Opcode};
use crate::error::{Result, ensure};
use crate::ptx::{Operand, Type};
use crate::rounding::{BF16, Exact, F16, F32, F64, Format, Rounding};

/// The format of a float type's elements, and how many it packs.
pub fn format_of(kind: Type) -> Option<(Format, u32)> {
    match kind {
        Type::F16 => Some((F16, 1)),
        Type::F16x2 => Some((F16, 2)),
        Type::Bf16 => Some((BF16, 1)),
        Type::Bf16x2 => Some((BF16, 2)),
        Type::F32 => Some((F32, 1)),
        Type::F64 => Some((F64, 1)),
        _ => None,
    }
}

/// How an instruction reads its sources and finishes its result.
#[derive(Clone, Copy)]
pub struct Finish {
    pub rounding: Rounding,
    /// Subnormals count as zero.
    pub flush: bool,
    /// The result is clamped to [0, 1], and NaN becomes 0.
    pub saturate: bool,
    pub relu: bool,
}

impl Finish {
    #[inline]
    pub fn read(self, format: Format, bits: u64) -> f64 {
        format.decode(if self.flush { format.flush(bits) } else { bits })
    }

    #[inline]
    pub fn write(self, format: Format, mut exact: Exact) -> u64 {
        if self.saturate && exact.nearest.is_nan() || (self.saturate || self.relu) && exact.nearest <= 0.0 {
            exact = 0.0.into();
        } else if self.saturate && exact.nearest > 1.0 {
            exact = 1.0.into();
        }
        let bits = format.encode(exact, self.rounding);
        if self.flush { format.flush(bits) } else { bits }
    }
}

/// The lesser of two numbers, where -0 is below +0 and a NaN loses to a number.
macro_rules! least {
    ($a:expr, $b:expr) => {{
        let (a, b) = ($a, $b);
        if a < b || b.is_nan() || a == b && a.is_sign_negative() { a } else { b }
    }};
}

#[inline]
pub fn flush_f32(value: f32) -> f32 {
    if value.abs() < f32::MIN_POSITIVE { 0.0f32.copysign(value) } else { value }
}

impl Decoder<'_> {
    pub fn float(&mut self, op: &mut Opcode, operands: &[Operand]) -> Result {
        let [kind] = op.types()?;
        let (format, count) = format_of(kind).ok_or_else(|| op.unknown())?;
        if op.name == "testp" {
            return self.classify(op, format, operands);
        }
        let finish = modifiers(op, format)?;
        let propagates_nan = matches!(op.name, "min" | "max") && op.take("NaN");
        op.needs(if propagates_nan { 80 } else { 0 })?;
        let three_way = matches!(op.name, "min" | "max") && format == F32 && operands.len() == 4;
        op.needs(if three_way { 100 } else { 0 })?;

        let is_plain = finish.rounding == Rounding::NearestEven && !finish.saturate && !propagates_nan && !three_way;
        if let Some(result) =
            (format == F32 && is_plain).then(|| self.plain_f32(op.name, finish.flush, operands)).flatten()
        {
            return result;
        }
        let (sources, function) = definition(op.name, propagates_nan, three_way).ok_or_else(|| op.unknown())?;
        let registers = self.registers_of(operands, kind.bits(), &[kind.bits(); 3][..sources])?;
        if (op.name, format, finish.flush, finish.saturate) == ("fma", F32, false, false) {
            // Every `expf` has a directed `fma`, so it gets code of its own.
            let rounding = finish.rounding;
            self.step(&registers, move |(a, b, c): (f32, f32, f32)| {
                F32.encode(Exact::sum(f64::from(a) * f64::from(b), c.into(), rounding), rounding) as u32
            });
            return Ok(());
        }
        self.step_bits(&registers, move |sources| {
            (0..count).map(|index| 16 * index).fold(0, |packed, shift| {
                let values = sources.map(|source| finish.read(format, source >> shift));
                packed | finish.write(format, function(values, finish.rounding)) << shift
            })
        });
        Ok(())
    }

    /// Vectorised code for the common `f32` instructions.
    fn plain_f32(&mut self, name: &str, flush: bool, o: &[Operand]) -> Option<Result> {
        macro_rules! map {
            (|$($source:ident),*| $body:expr) => {
                self.map(o, move |($($source,)*): ($(map!(@type $source),)*)| {
                    let flushed = |value: f32| if flush { flush_f32(value) } else { value };
                    $(let $source = flushed($source);)*
                    flushed($body)
                })
            };
            (@type $source:ident) => { f32 };
        }
        Some(match name {
            "add" => map!(|a, b| a + b),
            "sub" => map!(|a, b| a - b),
            "mul" => map!(|a, b| a * b),
            "fma" | "mad" => map!(|a, b, c| a.mul_add(b, c)),
            "div" => map!(|a, b| a / b),
            "rcp" => map!(|a| 1.0 / a),
            "sqrt" => map!(|a| a.sqrt()),
            "rsqrt" => map!(|a| (1.0 / f64::from(a).sqrt()) as f32),
            "ex2" => map!(|a| a.exp2()),
            "abs" => map!(|a| a.abs()),
            "neg" => map!(|a| -a),
            "min" => map!(|a, b| least!(a, b)),
            "max" => map!(|a, b| -least!(-a, -b)),
            "copysign" => map!(|a, b| b.copysign(a)),
            _ => return None,
        })
    }

    fn classify(&mut self, op: &mut Opcode, format: Format, operands: &[Operand]) -> Result {
        /// Takes a value, and whether it is subnormal.
        type Test = fn(f64, bool) -> bool;
        let tests: [(&str, Test); 6] = [
            ("finite", |value, _| value.is_finite()),
            ("infinite", |value, _| value.is_infinite()),
            ("number", |value, _| !value.is_nan()),
            ("notanumber", |value, _| value.is_nan()),
            ("normal", |value, subnormal| value.is_finite() && !subnormal),
            ("subnormal", |_, subnormal| subnormal),
        ];
        let test = op.choose(&tests).filter(|_| format.bits() >= 32).ok_or_else(|| op.unknown())?;
        let registers = self.registers_of(operands, 1, &[format.bits()])?;
        self.step_bits(&registers, move |[a, ..]| test(format.decode(a), format.flush(a) != a).into());
        Ok(())
    }
}

/// Takes the modifiers that the instruction has in this format, and checks that the target has it.
fn modifiers(op: &mut Opcode, format: Format) -> Result<Finish> {
    let is_half = format.bits() == 16;
    let capability = match (op.name, format) {
        (_, F32 | F64) => 0,
        ("add" | "sub" | "mul" | "ex2" | "tanh", BF16) => 90,
        ("fma" | "abs" | "neg", BF16) | ("min" | "max", _) => 80,
        ("add" | "sub" | "mul" | "ex2" | "tanh" | "fma" | "abs" | "neg", _) => 0,
        _ => return Err(op.unknown()),
    };
    op.needs(capability)?;
    let is_arithmetic = matches!(op.name, "add" | "sub" | "mul" | "fma" | "mad");
    let rounds = is_arithmetic || matches!(op.name, "div" | "rcp" | "sqrt");
    let rounding = if rounds { op.rounding() } else { None };
    ensure!(
        !is_half || rounding.is_none_or(|mode| mode == Rounding::NearestEven),
        InvalidPtx,
        "16-bit arithmetic rounds only to nearest"
    );
    let is_complete = match op.name {
        "fma" | "mad" => rounding.is_some(),
        "div" => rounding.is_some() || format == F32 && op.take_any(&["approx", "full"]).is_some(),
        "rcp" | "sqrt" => rounding.is_some() || op.take("approx"),
        "rsqrt" => op.take("approx"),
        "ex2" | "lg2" | "sin" | "cos" | "tanh" => format != F64 && op.take("approx"),
        _ => true,
    };
    ensure!(is_complete, InvalidPtx, "a rounding modifier or `.approx` is missing");
    let flushes = match format {
        F64 => matches!(op.name, "rcp" | "rsqrt"),
        BF16 => op.name == "ex2",
        _ => !matches!(op.name, "tanh" | "copysign"),
    };
    let relu = op.name == "fma" && is_half && op.take("relu");
    op.needs(if relu { 80 } else { 0 })?;
    Ok(Finish {
        rounding: rounding.unwrap_or(Rounding::NearestEven),
        flush: flushes && op.take("ftz"),
        saturate: is_arithmetic && matches!(format, F16 | F32) && op.take("sat"),
        relu,
    })
}

type Definition = fn([f64; 3], Rounding) -> Exact;

/// An instruction's number of sources, and its result before rounding.
fn definition(name: &str, propagates_nan: bool, three_way: bool) -> Option<(usize, Definition)> {
    fn strict(values: &[f64], result: f64) -> Exact {
        (if values.iter().any(|value| value.is_nan()) { f64::NAN } else { result }).into()
    }
    Some(match (name, propagates_nan, three_way) {
        ("add", ..) => (2, |[a, b, _], rounding| Exact::sum(a, b, rounding)),
        ("sub", ..) => (2, |[a, b, _], rounding| Exact::sum(a, -b, rounding)),
        ("mul", ..) => (2, |[a, b, _], _| Exact::product(a, b)),
        ("fma" | "mad", ..) => (3, |[a, b, c], rounding| Exact::fused(a, b, c, rounding)),
        ("div", ..) => (2, |[a, b, _], _| Exact::quotient(a, b)),
        ("rcp", ..) => (1, |[a, ..], _| Exact::quotient(1.0, a)),
        ("sqrt", ..) => (1, |[a, ..], _| Exact::square_root(a)),
        ("rsqrt", ..) => (1, |[a, ..], _| (1.0 / a.sqrt()).into()),
        ("ex2", ..) => (1, |[a, ..], _| a.exp2().into()),
        ("lg2", ..) => (1, |[a, ..], _| a.log2().into()),
        ("sin", ..) => (1, |[a, ..], _| a.sin().into()),
        ("cos", ..) => (1, |[a, ..], _| a.cos().into()),
        ("tanh", ..) => (1, |[a, ..], _| a.tanh().into()),
        ("abs", ..) => (1, |[a, ..], _| a.abs().into()),
        ("neg", ..) => (1, |[a, ..], _| (-a).into()),
        ("copysign", ..) => (2, |[a, b, _], _| b.copysign(a).into()),
        ("min", false, false) => (2, |[a, b, _], _| least!(a, b).into()),
        ("max", false, false) => (2, |[a, b, _], _| (-least!(-a, -b)).into()),
        ("min", true, false) => (2, |[a, b, _], _| strict(&[a, b], least!(a, b))),
        ("max", true, false) => (2, |[a, b, _], _| strict(&[a, b], -least!(-a, -b))),
        ("min", false, true) => (3, |[a, b, c], _| least!(least!(a, b), c).into()),
        ("max", false, true) => (3, |[a, b, c], _| (-least!(least!(-a, -b), -c)).into()),
        ("min", true, true) => (3, |[a, b, c], _| strict(&[a, b, c], least!(least!(a, b), c))),
        ("max", true, true) => (3, |[a, b, c], _| strict(&[a, b, c], -least!(least!(-a, -b), -c))),
        _ => return None,
    })
}
