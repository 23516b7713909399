//! Gives each register a row.
//!
//! PTX names thousands of registers, and a row each would not fit the host's caches. Most live within one basic
//! block, so those share rows.

use super::layout::Block;
use crate::error::{Result, ensure};
use crate::kernel::{Instruction, Special};
use crate::lanes::{Slots, Value};
use std::collections::HashMap;
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct Register {
    pub number: usize,
    pub bits: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Content {
    Variable,
    Constant(u64),
    Special(Special),
}

#[derive(Default)]
pub struct Registers {
    /// What each register holds, and whether it takes two rows.
    all: Vec<(Content, bool)>,
    read_only: HashMap<(Content, bool), usize>,
}

#[derive(Default)]
pub struct Allocation {
    pub code: Vec<Instruction>,
    pub constants: Vec<(u16, u32)>,
    pub specials: Vec<(u16, Special)>,
    pub poisoned_rows: Range<usize>,
    pub rows: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Life {
    Unused,
    /// First written, unconditionally, in this block, and never named after this instruction of it.
    Short {
        block: usize,
        last: usize,
    },
    Long,
}

impl Registers {
    pub fn fresh(&mut self, bits: u32) -> Register {
        self.all.push((Content::Variable, bits == 64));
        Register { number: self.all.len() - 1, bits }
    }

    pub fn constant(&mut self, value: u64, bits: u32) -> Register {
        self.shared(Content::Constant(value), bits)
    }

    pub fn special(&mut self, special: Special) -> Register {
        self.shared(Content::Special(special), 32)
    }

    pub fn is_writable(&self, register: Register) -> bool {
        self.all[register.number].0 == Content::Variable
    }

    fn shared(&mut self, content: Content, bits: u32) -> Register {
        let number = *self.read_only.entry((content, bits == 64)).or_insert_with(|| {
            self.all.push((content, bits == 64));
            self.all.len() - 1
        });
        Register { number, bits }
    }

    pub fn allocate(&self, blocks: Vec<Block>) -> Result<Allocation> {
        let lives = self.lives(&blocks);
        let mut result = Allocation::default();
        let mut rows = vec![None; self.all.len()];
        for variables in [false, true] {
            let start = result.rows;
            for (number, &(content, wide)) in self.all.iter().enumerate() {
                if lives[number] == Life::Long && (content == Content::Variable) == variables {
                    rows[number] = Some(result.place(content, wide));
                }
            }
            result.poisoned_rows = start..result.rows;
        }

        let mut free: [Vec<u16>; 2] = Default::default();
        for (block_number, block) in blocks.into_iter().enumerate() {
            for (index, draft) in block.code.into_iter().enumerate() {
                let mut slots = Slots::default();
                for (slot, register) in slots.iter_mut().zip(&draft.registers) {
                    let (content, wide) = self.all[register.number];
                    let take = || free[usize::from(wide)].pop().unwrap_or_else(|| result.place(content, wide));
                    *slot = *rows[register.number].get_or_insert_with(take);
                }
                let guard = draft.guard.and_then(|(register, negated)| Some((rows[register.number]?, negated)));
                for register in draft.registers.iter().chain(draft.guard.iter().map(|guard| &guard.0)) {
                    if lives[register.number] == (Life::Short { block: block_number, last: index }) {
                        free[usize::from(self.all[register.number].1)].extend(rows[register.number].take());
                    }
                }
                let (operation, loop_number) = (draft.operation, block.loop_number as u16);
                result.code.push(Instruction {
                    operation,
                    slots,
                    guard,
                    loop_number,
                    counted: draft.counted,
                    line: draft.line,
                });
            }
        }
        ensure!(result.rows <= usize::from(u16::MAX), InvalidPtx, "the kernel has too many live registers");
        Ok(result)
    }

    fn lives(&self, blocks: &[Block]) -> Vec<Life> {
        let mut lives = vec![Life::Unused; self.all.len()];
        for (block, contents) in blocks.iter().enumerate() {
            for (last, draft) in contents.code.iter().enumerate() {
                let mut visit = |register: &Register, defines: bool| {
                    let life = &mut lives[register.number];
                    *life = match *life {
                        Life::Unused if defines => Life::Short { block, last },
                        Life::Short { block: home, .. } if home == block => Life::Short { block, last },
                        _ => Life::Long,
                    };
                };
                let (before, after) = (&draft.registers[..draft.written.start], &draft.registers[draft.written.end..]);
                for register in before.iter().chain(after).chain(draft.guard.iter().map(|guard| &guard.0)) {
                    visit(register, false);
                }
                for register in &draft.registers[draft.written.clone()] {
                    visit(register, draft.guard.is_none());
                }
            }
        }
        lives
    }
}

impl Allocation {
    fn place(&mut self, content: Content, wide: bool) -> u16 {
        let (row, count) = (self.rows as u16, 1 + usize::from(wide));
        self.rows += count;
        match content {
            Content::Variable => {}
            Content::Special(special) => self.specials.push((row, special)),
            Content::Constant(value) => {
                let (low, high) = value.halves();
                self.constants.extend(&[(row, low), (row.wrapping_add(1), high)][..count]);
            }
        }
        row
    }
}
