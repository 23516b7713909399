//! What names mean: registers, variables and labels.

use super::Decoder;
use super::allocate::Register;
use crate::error::{Result, bail, error};
use crate::kernel::{SHARED_ARRAY_SHIFT, Space, Special};
use crate::ptx::{Statement, Variable};
use std::collections::HashMap;

#[derive(Clone, Copy)]
pub enum Binding<'a> {
    Register(Register),
    /// A variable's space, and its address there.
    Variable(Space, u64),
    /// A shared variable, which takes room only once it is used.
    Shared(&'a Variable<'a>),
    Label(usize),
    BranchTargets(&'a [&'a str]),
}

#[derive(Default)]
pub struct Scope<'a> {
    names: HashMap<&'a str, Binding<'a>>,
    /// Numbered registers by their common prefix.
    families: HashMap<&'a str, Vec<Register>>,
}

impl<'a> Scope<'a> {
    pub fn bind(&mut self, name: &'a str, binding: Binding<'a>) {
        self.names.insert(name, binding);
    }

    fn get(&self, name: &str) -> Option<Binding<'a>> {
        let prefix = name.trim_end_matches(|last: char| last.is_ascii_digit());
        let numbered = || self.families.get(prefix)?.get(name[prefix.len()..].parse::<usize>().ok()?);
        numbered().copied().map(Binding::Register).or_else(|| self.names.get(name).copied())
    }
}

impl<'a> Decoder<'a> {
    pub fn declare(&mut self, scope: &mut Scope<'a>, statement: &'a Statement<'a>) {
        match *statement {
            Statement::Registers { name, count: None, bits } => {
                scope.bind(name, Binding::Register(self.registers.fresh(bits)))
            }
            Statement::Registers { name, count: Some(count), bits } => {
                scope.families.insert(name, (0..count).map(|_| self.registers.fresh(bits)).collect());
            }
            Statement::Variable(ref variable) if variable.space == ".shared" => {
                scope.bind(variable.name, Binding::Shared(variable))
            }
            // The parameters of a call live in local memory, where the inlined function finds them.
            Statement::Variable(ref variable) => {
                let start = self.local_bytes.next_multiple_of(variable.alignment);
                self.local_bytes = start + variable.bytes;
                scope.bind(variable.name, Binding::Variable(Space::Local, start as u64));
            }
            Statement::Label(name) => scope.bind(name, Binding::Label(self.fresh_label())),
            Statement::BranchTargets { name, ref labels } => scope.bind(name, Binding::BranchTargets(labels)),
            Statement::Scope(_) | Statement::Instruction(_) => {}
        }
    }

    /// Never returns [`Binding::Shared`], but the variable that it becomes.
    pub fn resolve(&mut self, name: &str) -> Result<Binding<'a>> {
        let binding = (self.scopes.iter().rev().find_map(|scope| scope.get(name)))
            .or_else(|| special(name).map(|special| Binding::Register(self.registers.special(special))))
            .or_else(|| self.addresses.get(name).map(|&address| Binding::Variable(Space::Global, address)))
            .or_else(|| self.module.variables.iter().find(|variable| variable.name == name).map(Binding::Shared))
            .or_else(|| (name == "WARP_SZ").then(|| Binding::Register(self.registers.constant(32, 32))));
        Ok(match binding.ok_or_else(|| error!(InvalidPtx, "unknown name `{name}`"))? {
            Binding::Shared(variable) => {
                Binding::Variable(Space::Shared, (self.shared_array(variable) + 1) << SHARED_ARRAY_SHIFT)
            }
            binding => binding,
        })
    }

    /// The number of a shared array, placing it on first use.
    fn shared_array(&mut self, variable: &'a Variable<'a>) -> u64 {
        if variable.bytes == 0 {
            return 0;
        }
        let placed = self.shared_arrays.iter().position(|(placed, _)| std::ptr::eq(*placed, variable));
        let index = placed.unwrap_or_else(|| {
            let start = self.shared_arrays.last().map_or(0, |(_, last)| last.end).next_multiple_of(variable.alignment);
            self.shared_arrays.push((variable, start..start + variable.bytes));
            self.shared_arrays.len() - 1
        });
        index as u64 + 1
    }

    pub fn fresh_label(&mut self) -> usize {
        self.labels.push(0);
        self.labels.len() - 1
    }

    pub fn label(&mut self, name: &str) -> Result<usize> {
        match self.resolve(name)? {
            Binding::Label(label) => Ok(label),
            _ => bail!(InvalidPtx, "`{name}` is not a label"),
        }
    }
}

fn special(name: &str) -> Option<Special> {
    if let Some((vector, axis)) = name.split_once('.') {
        let axis = ["x", "y", "z"].iter().position(|&known| known == axis)?;
        return match vector {
            "%tid" => Some(Special::Thread(axis)),
            "%ntid" => Some(Special::BlockSize(axis)),
            "%ctaid" => Some(Special::Block(axis)),
            "%nctaid" => Some(Special::GridSize(axis)),
            _ => None,
        };
    }
    match name {
        "%laneid" => Some(Special::Lane),
        "%warpid" => Some(Special::Warp),
        "%lanemask_lt" => Some(Special::LaneMask([true, false, false])),
        "%lanemask_le" => Some(Special::LaneMask([true, true, false])),
        "%lanemask_eq" => Some(Special::LaneMask([false, true, false])),
        "%lanemask_ge" => Some(Special::LaneMask([false, true, true])),
        "%lanemask_gt" => Some(Special::LaneMask([false, false, true])),
        "%dynamic_smem_size" => Some(Special::DynamicSharedBytes),
        _ => None,
    }
}
