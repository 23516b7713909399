//! Branches, calls and barriers.

use super::scope::{Binding, Scope};
use super::{Decoder, Opcode, exactly};
use crate::error::{Result, bail, ensure};
use crate::kernel::{BarrierReduction, Collective, Operation};
use crate::ptx::{Operand, Type};

impl<'a> Decoder<'a> {
    pub fn control(&mut self, op: &mut Opcode, operands: &[Operand]) -> Result {
        op.take("uni");
        let (operation, index) = match (op.name, operands) {
            ("bra", [Operand::Name(label)]) => (Operation::Jump(self.label(label)?), None),
            ("brx", [index, Operand::Name(table)]) => {
                op.require(&["idx"])?;
                let Binding::BranchTargets(labels) = self.resolve(table)? else {
                    bail!(InvalidPtx, "`{table}` is not a list of targets")
                };
                let targets = labels.iter().map(|label| self.label(label)).collect::<Result<_>>()?;
                (Operation::JumpTable(targets), Some(self.source(index, 32)?))
            }
            ("call", [Operand::Name(name)]) => return self.inline(name, &[], &[]),
            ("call", [Operand::Name(name), Operand::List(arguments)]) => return self.inline(name, &[], arguments),
            ("call", [Operand::List(results), Operand::Name(name), Operand::List(arguments)]) => {
                return self.inline(name, results, arguments);
            }
            ("ret", []) => (self.calls.last().map_or(Operation::Exit, |call| Operation::Jump(call.1)), None),
            ("exit", []) => (Operation::Exit, None),
            ("trap", []) => (Operation::Trap, None),
            _ => return Err(op.unknown()),
        };
        self.emit(operation, index.as_slice(), 0..0);
        Ok(())
    }

    fn inline(&mut self, name: &str, results: &[Operand], arguments: &[Operand]) -> Result {
        if name == "__assertfail" {
            self.emit(Operation::Trap, &[], 0..0);
            return Ok(());
        }
        let function = self.module.functions.iter().find(|function| function.name == name && !function.is_kernel);
        let Some(function) = function else { bail!(InvalidPtx, "the module does not define the function `{name}`") };
        ensure!(self.calls.iter().all(|call| call.0 != name), InvalidPtx, "`{name}` is recursive");
        let fits = results.len() == function.results.len() && arguments.len() == function.parameters.len();
        ensure!(fits, InvalidPtx, "the call does not match the parameters of `{name}`");

        let mut scope = Scope::default();
        for (formal, actual) in function.results.iter().chain(&function.parameters).zip(results.iter().chain(arguments))
        {
            let Operand::Name(actual) = actual else { bail!(InvalidPtx, "{actual:?} is not a parameter") };
            scope.bind(formal.name, self.resolve(actual)?);
        }
        let end = self.fresh_label();
        if let Some((predicate, negated)) = self.guard {
            self.guard = Some((predicate, !negated));
            self.emit(Operation::Jump(end), &[], 0..0);
        }
        let caller = std::mem::take(&mut self.scopes);
        self.calls.push((function.name, end));
        self.scope(scope, &function.body)?;
        self.calls.pop();
        self.scopes = caller;
        self.labels[end] = self.code.len();
        Ok(())
    }

    pub fn barrier(&mut self, op: &mut Opcode, operands: &[Operand]) -> Result {
        if op.take("warp") {
            op.require(&["sync"])?;
            let members = self.source(&exactly::<1>(operands)?[0], 32)?;
            self.emit(Operation::Collective(Collective::Sync), &[members], 0..0);
            return Ok(());
        }
        op.take("cta");
        op.take("aligned");
        match (op.take_any(&["sync", "red"]), operands) {
            (Some("sync"), [Operand::Integer(0..16)]) => self.emit(Operation::Barrier(None), &[], 0..0),
            (Some("red"), [result, Operand::Integer(0..16), predicate]) => {
                let (reduction, bits) = match (op.take_any(&["popc", "and", "or"]), op.types()?) {
                    (Some("popc"), [Type::Unsigned(32)]) => (BarrierReduction::Count, 32),
                    (Some("and"), [Type::Pred]) => (BarrierReduction::And, 1),
                    (Some("or"), [Type::Pred]) => (BarrierReduction::Or, 1),
                    _ => return Err(op.unknown()),
                };
                let registers = [self.destination(result, bits)?, self.source(predicate, 1)?];
                self.emit(Operation::Barrier(Some(reduction)), &registers, 0..1);
            }
            _ => bail!(InvalidPtx, "only barriers of the whole block are simulated"),
        }
        Ok(())
    }
}
