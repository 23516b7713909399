//! Moves, packing and conversions.

use super::allocate::Register;
use super::float::{Finish, format_of};
use super::integer::extend;
use super::{Decoder, Opcode, exactly};
use crate::error::{Result, bail, ensure};
use crate::ptx::Operand;
use crate::ptx::Type::{self, Signed, Unsigned};
use crate::rounding::{BF16, Exact, F16, F32, Format, Rounding, TF32, bf16_to_f32, f16_to_f32};

impl Decoder<'_> {
    pub fn copy(&mut self, to: Register, from: Register) {
        match to.bits {
            64 => self.step(&[to, from], |(a,): (u64,)| a),
            _ => self.step(&[to, from], |(a,): (u32,)| a),
        }
    }

    pub fn copy_of(&mut self, register: Register) -> Register {
        let copy = self.registers.fresh(register.bits);
        self.copy(copy, register);
        copy
    }

    pub fn mov(&mut self, op: &mut Opcode, operands: &[Operand]) -> Result {
        let bits = op.types::<1>()?[0].bits();
        match exactly(operands)? {
            [whole, Operand::List(parts)] if parts.len() > 1 => {
                let width = part_width(bits, parts.len())?;
                let mut registers = vec![self.destination(whole, bits)?];
                for part in parts {
                    registers.push(self.source(part, width)?);
                }
                let join = move |parts: &[u32]| {
                    parts.iter().rev().fold(0, |whole, &part| whole << width | extend(part.into(), width, false) as u64)
                };
                match (bits, parts.len()) {
                    (64, 2) => self.step(&registers, |(low, high): (u32, u32)| u64::from(high) << 32 | u64::from(low)),
                    (32, 2) => self.step(&registers, |(low, high): (u16, u16)| u32::from(high) << 16 | u32::from(low)),
                    (64, _) => self.step(&registers, move |(a, b, c, d)| join(&[a, b, c, d])),
                    (32, _) => self.step(&registers, move |(a, b, c, d)| join(&[a, b, c, d]) as u32),
                    _ => self.step(&registers, move |(a, b)| join(&[a, b]) as u32),
                }
            }
            [Operand::List(parts), whole] if parts.len() > 1 => {
                let (width, whole) = (part_width(bits, parts.len())?, self.source(whole, bits)?);
                for (index, part) in parts.iter().enumerate() {
                    let (registers, shift) = ([self.destination(part, width)?, whole], index as u32 * width);
                    match bits {
                        64 => self.step(&registers, move |(a,): (u64,)| (a >> shift) as u32),
                        _ => self.step(&registers, move |(a,): (u32,)| a >> shift),
                    }
                }
            }
            _ => {
                let registers = self.registers_of(operands, bits, &[bits])?;
                self.copy(registers[0], registers[1]);
            }
        }
        Ok(())
    }

    pub fn convert(&mut self, op: &mut Opcode, operands: &[Operand]) -> Result {
        if op.take("pack") {
            return self.pack_integers(op, operands);
        }
        let [to, from] = op.types()?;
        let sources = if matches!(to, Type::F16x2 | Type::Bf16x2) { 2 } else { 1 };
        ensure!(
            operands.len() == 1 + sources,
            InvalidPtx,
            "expected {} operands, found {}",
            1 + sources,
            operands.len()
        );
        let mut registers = vec![self.wide_destination(&operands[0], to.bits())?];
        for source in &operands[1..] {
            registers.push(self.wide_source(source, from.bits())?);
        }
        if [to, from].iter().any(|kind| matches!(kind, Type::Bf16 | Type::Bf16x2)) {
            op.needs(if from == Type::F32 || to == Type::F32 { 80 } else { 90 })?;
        }
        match (format_of(to), format_of(from), to, from) {
            (.., Type::Tf32, Type::F32) => self.round_to_tf32(op, &registers),
            (.., Signed(_) | Unsigned(_), Signed(_) | Unsigned(_)) => {
                self.between_integers(&registers, to, from, op.take("sat"));
                Ok(())
            }
            (Some((to, 1)), _, _, Signed(_) | Unsigned(_)) => self.integer_to_float(op, &registers, to, from),
            (_, Some((from, 1)), Signed(_) | Unsigned(_), _) => self.float_to_integer(op, &registers, to, from),
            (Some((to, 1)), Some((from, 1)), ..) | (Some((to, 2)), Some((from @ F32, 1)), ..) => {
                self.between_floats(op, &registers, to, from)
            }
            _ => Err(op.unknown()),
        }
    }

    fn between_integers(&mut self, registers: &[Register], to: Type, from: Type, saturate: bool) {
        match (to.bits(), from) {
            (64, Signed(32)) if !saturate => self.step(registers, |(a,): (i32,)| i64::from(a)),
            (64, Unsigned(32)) if !saturate => self.step(registers, |(a,): (u32,)| u64::from(a)),
            (32, Unsigned(16)) if !saturate && registers[0].bits == 32 => {
                self.step(registers, |(a,): (u16,)| u32::from(a))
            }
            (bits, _) if !saturate && bits <= from.bits() && bits == registers[0].bits => {
                self.copy(registers[0], registers[1])
            }
            _ => self.step_bits(registers, move |[a, ..]| {
                let value = extend(a, from.bits(), from.is_signed());
                if saturate { clamp(value, to) } else { extend(value as u64, to.bits(), to.is_signed()) as u64 }
            }),
        }
    }

    fn integer_to_float(&mut self, op: &mut Opcode, registers: &[Register], to: Format, from: Type) -> Result {
        let Some(rounding) = op.rounding() else { bail!(InvalidPtx, "the rounding modifier is missing") };
        let finish = Finish { rounding, flush: to == F32 && op.take("ftz"), saturate: op.take("sat"), relu: false };
        match (to, from, rounding, finish.saturate) {
            (F32, Signed(32), Rounding::NearestEven, false) => self.step(registers, |(a,): (i32,)| a as f32),
            (F32, Unsigned(32), Rounding::NearestEven, false) => self.step(registers, |(a,): (u32,)| a as f32),
            _ => self.step_bits(registers, move |[a, ..]| {
                finish.write(to, Exact::integer(extend(a, from.bits(), from.is_signed())))
            }),
        }
        Ok(())
    }

    fn float_to_integer(&mut self, op: &mut Opcode, registers: &[Register], to: Type, from: Format) -> Result {
        let Some(rounding) = op.integer_rounding() else {
            bail!(InvalidPtx, "the integer rounding modifier is missing")
        };
        let finish = Finish { rounding, flush: from == F32 && op.take("ftz"), saturate: op.take("sat"), relu: false };
        if (to, from, finish.flush, registers[0].bits) == (Signed(32), F32, false, 32) {
            self.step(registers, move |(a,): (f32,)| rounding.to_integer(a.into()) as i32);
            return Ok(());
        }
        // NaN becomes zero, except that with 64 bits on either side it becomes the top bit alone.
        let of_nan = if from.bits() == 64 || to.bits() == 64 { 1 << (to.bits() - 1) } else { 0 };
        self.step_bits(registers, move |[a, ..]| match finish.read(from, a) {
            value if value.is_nan() => of_nan,
            value => clamp(rounding.to_integer(value) as i128, to),
        });
        Ok(())
    }

    fn between_floats(&mut self, op: &mut Opcode, registers: &[Register], to: Format, from: Format) -> Result {
        let whole = if to == from { op.integer_rounding() } else { None };
        let rounding = if to.holds(from) { Some(Rounding::NearestEven) } else { op.rounding() };
        let Some(rounding) = rounding else { bail!(InvalidPtx, "the rounding modifier is missing") };
        let narrows_f32 = from == F32 && to.bits() == 16;
        let (relu, finite) = (narrows_f32 && op.take("relu"), narrows_f32 && op.take("satfinite"));
        op.needs(if relu || finite || registers.len() == 3 { 80 } else { 0 })?;
        let (flush, saturate) = ((to == F32 || from == F32) && op.take("ftz"), to != BF16 && op.take("sat"));
        // Only the `f32` side of a conversion is flushed.
        let reading = Finish { rounding, flush: flush && from == F32, saturate, relu };
        let writing = Finish { flush: flush && to == F32, ..reading };
        let one = move |bits: u64| {
            let value = reading.read(from, bits);
            let bits = writing.write(to, whole.map_or(value, |whole| whole.to_integer(value)).into());
            bits - u64::from(finite && bits & !to.sign_bit() == to.infinity())
        };
        let is_plain = !(flush || relu || finite);
        let nearest = |format: Format, a: f32| format.encode(f64::from(a).into(), Rounding::NearestEven) as u32;
        let narrows_plainly = narrows_f32 && is_plain && !saturate && rounding == Rounding::NearestEven;
        match (to, from, whole, registers.len()) {
            (F32, F16, ..) if is_plain && !saturate => self.step(registers, |(a,): (u16,)| f16_to_f32(a)),
            (F32, BF16, ..) if is_plain && !saturate => self.step(registers, |(a,): (u16,)| bf16_to_f32(a)),
            (F32, F32, None, _) if is_plain && saturate => {
                self.step(registers, |(a,): (f32,)| if a > 0.0 { a.min(1.0) } else { 0.0 })
            }
            (F32, F32, Some(whole), _) if is_plain && !saturate => {
                self.step(registers, move |(a,): (f32,)| whole.to_integer(a.into()) as f32)
            }
            (.., 2) if narrows_plainly => self.step(registers, move |(a,): (f32,)| nearest(to, a)),
            (.., 2) => self.step_bits(registers, move |[a, ..]| one(a)),
            _ if narrows_plainly => {
                self.step(registers, move |(a, b): (f32, f32)| nearest(to, a) << 16 | nearest(to, b))
            }
            _ => self.step_bits(registers, move |[a, b, _]| one(a) << 16 | one(b)),
        }
        Ok(())
    }

    fn round_to_tf32(&mut self, op: &mut Opcode, registers: &[Register]) -> Result {
        let modes =
            [("rna", (Rounding::NearestAway, 80)), ("rn", (Rounding::NearestEven, 90)), ("rz", (Rounding::Zero, 90))];
        let Some((rounding, capability)) = op.choose(&modes) else {
            bail!(InvalidPtx, "the rounding modifier is missing")
        };
        op.needs(capability)?;
        let unused_bits = 32 - TF32.bits();
        if rounding == Rounding::NearestAway {
            // Every operand of a tf32 product passes here, and adding half a unit to the magnitude vectorises.
            let round = move |a: f32| if a.is_nan() { i32::MAX as u32 } else { a.to_bits() + (1 << (unused_bits - 1)) };
            self.step(registers, move |(a,): (f32,)| round(a) >> unused_bits << unused_bits);
        } else {
            self.step_bits(registers, move |[a, ..]| TF32.encode(F32.decode(a).into(), rounding) << unused_bits);
        }
        Ok(())
    }

    /// `cvt.pack.sat`: two saturated integers in the low bits, below the low bits of an optional third source.
    fn pack_integers(&mut self, op: &mut Opcode, operands: &[Operand]) -> Result {
        op.require(&["sat"])?;
        let to = match operands.len() {
            3 => op.types::<2>().ok().filter(|types| types[0].bits() == 16).map(|types| types[0]),
            _ => op.types::<3>().ok().filter(|types| types[0].bits() == 8).map(|types| types[0]),
        };
        let to = to.ok_or_else(|| op.unknown())?;
        let (bits, field) = (to.bits(), move |value| clamp(extend(value, 32, true), to) & ((1 << to.bits()) - 1));
        let registers = self.registers_of(operands, 32, if bits == 8 { &[32; 3] } else { &[32; 2] })?;
        self.step_bits(&registers, move |[a, b, c]| c << (2 * bits) | field(a) << bits | field(b));
        Ok(())
    }
}

/// The bits of the nearest number that an integer type holds.
fn clamp(value: i128, kind: Type) -> u64 {
    let limit = 1i128 << (kind.bits() - u32::from(kind.is_signed()));
    value.clamp(if kind.is_signed() { -limit } else { 0 }, limit - 1) as u64
}

fn part_width(bits: u32, parts: usize) -> Result<u32> {
    ensure!(
        matches!(parts, 2 | 4) && bits >= 8 * parts as u32,
        InvalidPtx,
        "{bits} bits do not split into {parts} parts"
    );
    Ok(bits / parts as u32)
}
