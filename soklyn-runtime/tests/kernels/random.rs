//! Seeded random choices.

use soklyn_runtime::scalar::hash;
use std::ops::RangeInclusive;

pub struct Random {
    seed: u32,
    drawn: u32,
}

impl Random {
    pub fn new(seed: usize) -> Self {
        Self { seed: seed as u32, drawn: 0 }
    }

    pub fn bits(&mut self) -> u32 {
        self.drawn += 1;
        hash(self.seed, self.drawn)
    }

    /// A value in [-1, 1).
    pub fn uniform(&mut self) -> f32 {
        (self.bits() >> 8) as f32 / (1 << 23) as f32 - 1.0
    }

    pub fn within(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.bits() as usize % (range.end() - range.start() + 1)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.bits() as usize % choices.len()]
    }

    pub fn flip(&mut self) -> bool {
        self.bits() & 1 == 1
    }
}
