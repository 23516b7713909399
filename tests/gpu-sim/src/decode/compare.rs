//! Comparisons and selections.

use super::allocate::Register;
use super::float::{flush_f32, format_of};
use super::integer::{by_integer, by_width};
use super::operands::pair;
use super::{Decoder, Opcode, exactly};
use crate::error::{Result, ensure};
use crate::ptx::Operand;
use crate::ptx::Type::{self, Bits, Signed, Unsigned};
use crate::rounding::{BF16, F16, F32, Rounding};

/// The outcomes of comparing two numbers for which a relation holds, a bit each.
#[derive(Clone, Copy)]
struct Relation(u32);

const LESS: u32 = 1;
const EQUAL: u32 = 2;
const GREATER: u32 = 4;
const UNORDERED: u32 = 8;

impl Relation {
    fn take(op: &mut Opcode, kind: Type) -> Result<Self> {
        let equality = [("eq", EQUAL), ("ne", LESS | GREATER)];
        let order = [("lt", LESS), ("le", LESS | EQUAL), ("gt", GREATER), ("ge", GREATER | EQUAL)];
        let unsigned = [("lo", LESS), ("ls", LESS | EQUAL), ("hi", GREATER), ("hs", GREATER | EQUAL)];
        let or_unordered = [
            ("equ", EQUAL),
            ("neu", LESS | GREATER),
            ("ltu", LESS),
            ("leu", LESS | EQUAL),
            ("gtu", GREATER),
            ("geu", GREATER | EQUAL),
            ("nan", 0),
        ];
        let outcomes = op.choose(&equality).or_else(|| match kind {
            Bits(_) | Type::Pred => None,
            Signed(_) => op.choose(&order),
            Unsigned(_) => op.choose(&order).or_else(|| op.choose(&unsigned)),
            _ if op.take("num") => Some(LESS | EQUAL | GREATER),
            _ => op.choose(&order).or_else(|| Some(op.choose(&or_unordered)? | UNORDERED)),
        });
        outcomes.map(Self).ok_or_else(|| op.unknown())
    }

    #[inline(always)]
    fn holds<T: PartialOrd>(self, a: T, b: T) -> bool {
        let outcome = if a < b {
            LESS
        } else if a == b {
            EQUAL
        } else if a > b {
            GREATER
        } else {
            UNORDERED
        };
        self.0 & outcome != 0
    }
}

impl Decoder<'_> {
    pub fn compare(&mut self, op: &mut Opcode, operands: &[Operand]) -> Result {
        let (result_kind, kind) =
            if op.name == "set" { op.types::<2>()?.into() } else { (Type::Pred, op.types::<1>()?[0]) };
        let relation = Relation::take(op, kind)?;
        let combine =
            op.choose::<fn(u64, u64) -> u64>(&[("and", |a, b| a & b), ("or", |a, b| a | b), ("xor", |a, b| a ^ b)]);
        let count = 3 + usize::from(combine.is_some());
        ensure!(operands.len() == count, InvalidPtx, "expected {count} operands, found {}", operands.len());
        let flush = matches!(format_of(kind), Some((F16 | F32, _))) && op.take("ftz");
        let (a, b) = (self.source(&operands[1], kind.bits())?, self.source(&operands[2], kind.bits())?);
        let is_packed = matches!(kind, Type::F16x2 | Type::Bf16x2);
        if op.name == "setp" && combine.is_none() && !is_packed && !matches!(operands[0], Operand::Pair(..)) {
            let result = self.destination(&operands[0], 1)?;
            return self.relate(op, [result, a, b], kind, relation, flush, 0);
        }

        // The second outcome is that of the high halves when the type is packed, and otherwise the complement.
        let outcomes = [self.registers.fresh(1), self.registers.fresh(1)];
        self.relate(op, [outcomes[0], a, b], kind, relation, flush, 0)?;
        let (second, shift) = if is_packed { (relation, 16) } else { (Relation(!relation.0), 0) };
        self.relate(op, [outcomes[1], a, b], kind, second, flush, shift)?;
        if let Some(combine) = combine {
            let other = self.source(&operands[3], 1)?;
            for outcome in outcomes {
                self.step_bits(&[outcome, outcome, other], move |[a, b, _]| combine(a, b) & 1);
            }
        }
        if op.name == "setp" {
            for (result, outcome) in pair(&operands[0]).iter().zip(outcomes) {
                let result = self.destination(result, 1)?;
                self.copy(result, outcome);
            }
            return Ok(());
        }
        let truth = match format_of(result_kind) {
            Some((format, _)) => format.encode(1.0.into(), Rounding::NearestEven),
            None => {
                if is_packed {
                    u16::MAX.into()
                } else {
                    u32::MAX.into()
                }
            }
        };
        let result = self.destination(&operands[0], result_kind.bits())?;
        self.step_bits(&[result, outcomes[0], outcomes[1]], move |[low, high, _]| {
            (low | if is_packed { high << 16 } else { 0 }) * truth
        });
        Ok(())
    }

    /// Compares two sources, or the halves of them that start at bit `shift`.
    fn relate(
        &mut self,
        op: &Opcode,
        registers: [Register; 3],
        kind: Type,
        relation: Relation,
        flush: bool,
        shift: u32,
    ) -> Result {
        match format_of(kind) {
            None => {
                return by_integer!(op, kind, |T| {
                    self.step(&registers, move |(a, b): (T, T)| relation.holds(a, b));
                    Ok(())
                });
            }
            Some((F32, _)) if flush => self.step(&registers, move |(a, b)| relation.holds(flush_f32(a), flush_f32(b))),
            Some((F32, _)) => self.step(&registers, move |(a, b): (f32, f32)| relation.holds(a, b)),
            Some((format, _)) => {
                op.needs(if format == BF16 { 90 } else { 0 })?;
                let read =
                    move |bits: u64| format.decode(if flush { format.flush(bits >> shift) } else { bits >> shift });
                self.step_bits(&registers, move |[a, b, _]| relation.holds(read(a), read(b)).into());
            }
        }
        Ok(())
    }

    pub fn select(&mut self, op: &mut Opcode, operands: &[Operand]) -> Result {
        exactly::<4>(operands)?;
        if op.name == "selp" {
            let [kind] = op.types()?;
            return by_width!(op, kind, |T| self.map(operands, |(a, b, first): (T, T, bool)| if first {
                a
            } else {
                b
            }));
        }
        let [kind, condition @ (Signed(32) | Type::F32)] = op.types()? else { return Err(op.unknown()) };
        let registers = self.registers_of(operands, kind.bits(), &[kind.bits(), kind.bits(), 32])?;
        self.step_bits(&registers, move |[a, b, c]| {
            let first = if condition == Type::F32 { F32.decode(c) >= 0.0 } else { c as i32 >= 0 };
            if first { a } else { b }
        });
        Ok(())
    }
}
