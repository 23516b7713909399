//! The seeded generator behind every choice of execution order.

/// SplitMix64.
#[derive(Default)]
pub struct Random(pub u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.next() % bound as u64) as usize
    }

    /// Visits `0..count` in a scrambled order without storing it: a random start, and a stride coprime to `count`.
    pub fn order(&mut self, count: u64) -> impl Iterator<Item = u64> + use<> {
        let start = self.next() % count;
        let mut stride = self.next() % count;
        while greatest_common_divisor(stride, count) != 1 {
            stride += 1;
        }
        std::iter::successors(Some(start), move |at| Some((at + stride) % count)).take(count as usize)
    }
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
