//! Turns operands into registers, checking their widths.

use super::Decoder;
use super::allocate::Register;
use super::scope::Binding;
use crate::error::{Result, bail, ensure, error};
use crate::kernel::{Address, Operation, Space};
use crate::lanes::{Compute, Sources, Value, lanewise};
use crate::ptx::Operand;

impl Decoder<'_> {
    /// Emits a function of one lane, whose destination and sources are `operands`.
    pub fn map<S: Sources, D: Value>(
        &mut self,
        operands: &[Operand],
        function: impl Fn(S) -> D + Send + Sync + 'static,
    ) -> Result {
        self.compute_on(operands, D::BITS, S::BITS, lanewise(function))
    }

    /// Like [`Self::map`], on registers whose widths the caller has checked.
    pub fn step<S: Sources, D: Value>(
        &mut self,
        registers: &[Register],
        function: impl Fn(S) -> D + Send + Sync + 'static,
    ) {
        self.emit(Operation::Compute(lanewise(function)), registers, 0..1);
    }

    /// Emits a function of the bits of up to three sources, for the forms too rare to deserve vectorised code.
    pub fn step_bits(&mut self, registers: &[Register], function: impl Fn([u64; 3]) -> u64 + Send + Sync + 'static) {
        let wide: Vec<_> = registers.iter().map(|register| register.bits == 64).collect();
        let compute: Compute = Box::new(move |rows, slots, mask| {
            for lane in crate::lanes::lanes_of(mask) {
                let mut sources = [0; 3];
                for ((source, &slot), &wide) in sources.iter_mut().zip(&slots[1..]).zip(&wide[1..]) {
                    let high = if wide { rows[usize::from(slot) + 1].0[lane] } else { 0 };
                    *source = u64::from_halves(rows[usize::from(slot)].0[lane], high);
                }
                let (low, high) = function(sources).halves();
                rows[usize::from(slots[0])].0[lane] = low;
                if wide[0] {
                    rows[usize::from(slots[0]) + 1].0[lane] = high;
                }
            }
        });
        self.emit(Operation::Compute(compute), registers, 0..1);
    }

    fn compute_on(&mut self, operands: &[Operand], bits: u32, source_bits: &[u32], compute: Compute) -> Result {
        let registers = self.registers_of(operands, bits, source_bits)?;
        self.emit(Operation::Compute(compute), &registers, 0..1);
        Ok(())
    }

    /// A destination of `bits`, then sources of `source_bits`.
    pub fn registers_of(&mut self, operands: &[Operand], bits: u32, source_bits: &[u32]) -> Result<Vec<Register>> {
        let expected = 1 + source_bits.len();
        ensure!(operands.len() == expected, InvalidPtx, "expected {expected} operands, found {}", operands.len());
        let mut registers = vec![self.destination(&operands[0], bits)?];
        for (operand, &bits) in operands[1..].iter().zip(source_bits) {
            registers.push(self.source(operand, bits)?);
        }
        Ok(registers)
    }

    pub fn source(&mut self, operand: &Operand, bits: u32) -> Result<Register> {
        of_width(self.wide_source(operand, bits)?, bits, operand)
    }

    pub fn destination(&mut self, operand: &Operand, bits: u32) -> Result<Register> {
        of_width(self.wide_destination(operand, bits)?, bits, operand)
    }

    /// A source of at least `bits`, as loads, stores and conversions allow.
    pub fn wide_source(&mut self, operand: &Operand, bits: u32) -> Result<Register> {
        if let Some(value) = operand.literal(bits) {
            return Ok(self.registers.constant(value, bits));
        }
        let register = match *operand {
            Operand::Not(name) => {
                let registers = [self.registers.fresh(1), self.source(&Operand::Name(name), 1)?];
                self.step(&registers, |(a,): (bool,)| !a);
                registers[0]
            }
            Operand::Name(name) | Operand::Offset(name, _) => match (self.resolve(name)?, operand) {
                (Binding::Register(register), Operand::Name(_)) => register,
                (Binding::Variable(_, address), _) => {
                    self.registers.constant(address.wrapping_add_signed(offset_of(operand)), bits)
                }
                _ => bail!(InvalidPtx, "`{name}` is not a value"),
            },
            Operand::List(ref single) if single.len() == 1 => self.wide_source(&single[0], bits)?,
            _ => bail!(InvalidPtx, "{operand:?} is not a {bits}-bit value"),
        };
        // For legacy code, a 16-bit move may read a special register.
        let bits_there = if self.registers.is_writable(register) { register.bits } else { register.bits.min(bits) };
        ensure!(bits_there >= bits, InvalidPtx, "{operand:?} has {bits_there} bits, and the instruction needs {bits}");
        Ok(Register { bits: bits_there, ..register })
    }

    /// A destination of at least `bits`. The sink `_` is a fresh register.
    pub fn wide_destination(&mut self, operand: &Operand, bits: u32) -> Result<Register> {
        if matches!(operand, Operand::Name("_")) {
            return Ok(self.registers.fresh(bits));
        }
        let register = self.wide_source(operand, bits)?;
        ensure!(self.registers.is_writable(register), InvalidPtx, "{operand:?} cannot be written");
        Ok(register)
    }

    /// The register and form of an `[address]` in `space`.
    pub fn address(&mut self, operand: &Operand, space: Space) -> Result<(Register, Address)> {
        let Operand::Address(inside) = operand else { bail!(InvalidPtx, "{operand:?} is not an address") };
        let (register, space) = match **inside {
            Operand::Integer(address) => (self.registers.constant(address, 64), space),
            Operand::Name(name) | Operand::Offset(name, _) => match self.resolve(name)? {
                Binding::Register(register) => (register, space),
                Binding::Variable(home, address) => {
                    let fits =
                        space == home || space == Space::Generic || (space, home) == (Space::Parameter, Space::Local);
                    ensure!(fits, InvalidPtx, "`{name}` is in another state space");
                    (self.registers.constant(address, 64), home)
                }
                _ => bail!(InvalidPtx, "`{name}` is not an address"),
            },
            _ => bail!(InvalidPtx, "{inside:?} is not an address"),
        };
        let least_bits = if matches!(space, Space::Generic | Space::Global) { 64 } else { 32 };
        ensure!(register.bits >= least_bits, InvalidPtx, "the address needs {least_bits} bits");
        let offset = offset_of(inside).try_into().map_err(|_| error!(InvalidPtx, "the offset exceeds 32 bits"))?;
        Ok((register, Address { space, wide: register.bits == 64, offset }))
    }
}

/// The `count` elements of a vector operand. One element needs no braces.
pub fn elements<'o, 'a>(operand: &'o Operand<'a>, count: usize) -> Result<&'o [Operand<'a>]> {
    let elements = if let Operand::List(elements) = operand { elements } else { std::slice::from_ref(operand) };
    ensure!(elements.len() == count, InvalidPtx, "expected {count} elements, found {}", elements.len());
    Ok(elements)
}

/// The two destinations of `first|second`. A lone one is paired with the sink.
pub fn pair<'a>(operand: &Operand<'a>) -> [Operand<'a>; 2] {
    match *operand {
        Operand::Pair(first, second) => [Operand::Name(first), Operand::Name(second)],
        _ => [operand.clone(), Operand::Name("_")],
    }
}

fn offset_of(operand: &Operand) -> i64 {
    if let Operand::Offset(_, offset) = operand { *offset } else { 0 }
}

fn of_width(register: Register, bits: u32, operand: &Operand) -> Result<Register> {
    ensure!(
        register.bits == bits,
        InvalidPtx,
        "{operand:?} has {} bits, and the instruction needs {bits}",
        register.bits
    );
    Ok(register)
}
