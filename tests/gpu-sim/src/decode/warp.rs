//! Instructions that a warp's lanes execute together: shuffles, votes, reductions and tensor-core work.

use super::operands::{elements, pair};
use super::{Decoder, Opcode, exactly};
use crate::error::{Result, ensure};
use crate::kernel::{Collective, Mma, MmaInput, Operation, Shuffle, Space};
use crate::ptx::Operand;
use crate::ptx::Type::{Bf16, Bits, F16, F32, Pred, Signed, Tf32, Unsigned};

impl Decoder<'_> {
    pub fn collective(&mut self, op: &mut Opcode, operands: &[Operand]) -> Result {
        let [kind] = op.types()?;
        if op.name == "activemask" {
            let registers = self.registers_of(operands, kind.bits(), &[])?;
            self.emit(Operation::ActiveMask, &registers, 0..1);
            return Ok(());
        }
        op.require(&["sync"])?;
        let modes =
            ["up", "down", "bfly", "idx", "all", "any", "uni", "ballot", "add", "min", "max", "and", "or", "xor"];
        let collective = match (op.name, op.take_any(&modes).unwrap_or_default(), kind) {
            ("shfl", "up", Bits(32)) => Collective::Shuffle(Shuffle::Up),
            ("shfl", "down", Bits(32)) => Collective::Shuffle(Shuffle::Down),
            ("shfl", "bfly", Bits(32)) => Collective::Shuffle(Shuffle::Butterfly),
            ("shfl", "idx", Bits(32)) => Collective::Shuffle(Shuffle::Index),
            ("vote", "all", Pred) => Collective::All,
            ("vote", "any", Pred) => Collective::Any,
            ("vote", "uni", Pred) => Collective::Uniform,
            ("vote", "ballot", Bits(32)) => Collective::Ballot,
            ("match", "any", Bits(32)) => Collective::MatchAny,
            ("redux", "add", Signed(32) | Unsigned(32)) => Collective::Reduce(u32::wrapping_add),
            ("redux", "min", Unsigned(32)) => Collective::Reduce(u32::min),
            ("redux", "max", Unsigned(32)) => Collective::Reduce(u32::max),
            ("redux", "min", Signed(32)) => Collective::Reduce(|a, b| (a as i32).min(b as i32) as u32),
            ("redux", "max", Signed(32)) => Collective::Reduce(|a, b| (a as i32).max(b as i32) as u32),
            ("redux", "and", Bits(32)) => Collective::Reduce(|a, b| a & b),
            ("redux", "or", Bits(32)) => Collective::Reduce(|a, b| a | b),
            ("redux", "xor", Bits(32)) => Collective::Reduce(|a, b| a ^ b),
            _ => return Err(op.unknown()),
        };
        op.needs(if op.name == "redux" { 80 } else { 70 })?;
        let count = if op.name == "shfl" { 5 } else { 3 };
        ensure!(operands.len() == count, InvalidPtx, "expected {count} operands, found {}", operands.len());
        let [result, in_range] = pair(&operands[0]);
        let members = self.source(&operands[count - 1], 32)?;
        let mut registers = vec![members, self.destination(&result, kind.bits())?, self.destination(&in_range, 1)?];
        for source in &operands[1..count - 1] {
            registers.push(self.source(source, if op.name == "vote" { 1 } else { 32 })?);
        }
        self.emit(Operation::Collective(collective), &registers, 1..3);
        Ok(())
    }

    pub fn load_matrices(&mut self, op: &mut Opcode, operands: &[Operand]) -> Result {
        op.needs(75)?;
        op.require(&["sync", "aligned", "m8n8"])?;
        let (Some(count), [Bits(16)]) = (op.choose(&[("x1", 1), ("x2", 2), ("x4", 4)]), op.types()?) else {
            return Err(op.unknown());
        };
        let space = op.take_any(&["shared", "shared::cta"]).map_or(Space::Generic, |_| Space::Shared);
        let [matrices, address] = exactly(operands)?;
        let matrices = elements(matrices, count)?.iter().map(|matrix| self.destination(matrix, 32));
        let mut registers = matrices.collect::<Result<Vec<_>>>()?;
        let (base, address) = self.address(address, space)?;
        registers.push(base);
        self.emit(
            Operation::LoadMatrices { count: count as u8, transposed: op.take("trans"), address },
            &registers,
            0..count,
        );
        Ok(())
    }

    pub fn mma(&mut self, op: &mut Opcode, operands: &[Operand]) -> Result {
        op.require(&["sync", "aligned", "row", "col"])?;
        let depth = op.choose(&[("m16n8k4", 4), ("m16n8k8", 8), ("m16n8k16", 16)]);
        let (input, b_registers, capability) = match (depth, op.types()?) {
            (Some(8), [F32, F16, F16, F32]) => (MmaInput::F16, 1, 75),
            (Some(16), [F32, F16, F16, F32]) => (MmaInput::F16, 2, 80),
            (Some(depth @ (8 | 16)), [F32, Bf16, Bf16, F32]) => (MmaInput::Bf16, depth / 8, 80),
            (Some(depth @ (4 | 8)), [F32, Tf32, Tf32, F32]) => (MmaInput::Tf32, depth / 4, 80),
            _ => return Err(op.unknown()),
        };
        op.needs(capability)?;
        let [d, a, b, c] = exactly(operands)?;
        let mut registers = elements(d, 4)?.iter().map(|d| self.destination(d, 32)).collect::<Result<Vec<_>>>()?;
        for source in [elements(a, 2 * b_registers)?, elements(b, b_registers)?, elements(c, 4)?].concat() {
            registers.push(self.source(&source, 32)?);
        }
        self.emit(Operation::Mma(Mma { input, b_registers: b_registers as u8 }), &registers, 0..4);
        Ok(())
    }
}
