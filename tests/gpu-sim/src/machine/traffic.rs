//! Counts what an access would cost on hardware: sectors of global memory, and passes over the shared banks.

use super::Machine;
use super::access::Request;
use crate::counters::Tally;
use crate::kernel::{Instruction, SHARED_ARRAY_SHIFT, Space};
use crate::lanes::{LANES, Mask, lanes_of};

const SECTOR_BYTES: u64 = 32;
/// The bytes that one pass over the 32 banks serves.
const PASS_BYTES: usize = 128;

impl Machine<'_> {
    /// Counts a request that has passed its checks.
    pub(super) fn count(&mut self, instruction: &Instruction, request: Request) {
        let tally = &mut self.tallies[usize::from(instruction.loop_number)];
        match request.space {
            Space::Global => count_sectors(tally, request),
            Space::Shared => {
                let position = |address: u64| {
                    let array = &self.shared_arrays[(address >> SHARED_ARRAY_SHIFT) as usize - 1];
                    array.start + address as usize % (1 << SHARED_ARRAY_SHIFT)
                };
                tally.shared_accesses += 1;
                tally.bank_conflicts +=
                    extra_passes(request.lanes, request.bytes, |lane| position(request.addresses[lane]));
            }
            _ => {}
        }
    }
}

fn count_sectors(tally: &mut Tally, request: Request) {
    tally.global_accesses += 1;
    *match request.bytes {
        1 => &mut tally.global_1,
        2 => &mut tally.global_2,
        4 => &mut tally.global_4,
        8 => &mut tally.global_8,
        _ => &mut tally.global_16,
    } += 1;
    let mut sorted = *request.addresses;
    if request.lanes != Mask::MAX {
        sorted.iter_mut().zip(lanes_of(request.lanes)).for_each(|(address, lane)| *address = request.addresses[lane]);
    }
    let sorted = &mut sorted[..request.lanes.count_ones() as usize];
    sorted.sort_unstable();
    let distinct = |unit: u64| 1 + sorted.windows(2).map(|pair| u64::from(pair[0] ^ pair[1] >= unit)).sum::<u64>();
    tally.sectors += distinct(SECTOR_BYTES);
    tally.least_sectors += (distinct(1) * request.bytes as u64).div_ceil(SECTOR_BYTES);
}

/// Lanes are served in groups that ask for 128 bytes. A group needs a pass for each distinct word in its busiest bank.
#[inline]
fn extra_passes(lanes: Mask, bytes: usize, position: impl Fn(usize) -> usize) -> u64 {
    let shift = bytes.max(4).ilog2();
    let group_size = PASS_BYTES >> shift;
    let mut extra = 0;
    for first in (0..LANES).step_by(group_size) {
        // Accesses are aligned to their size, so one wider than a bank can count as one wide word in one wide bank.
        let words =
            lanes_of(lanes & Mask::MAX >> (LANES - group_size) << first).map(|lane| (position(lane) >> shift) as u32);
        let bank = |word: u32| word as usize & (group_size - 1) & (LANES - 1);
        let (mut served, mut clashes) = ([u32::MAX; LANES], false);
        for word in words.clone() {
            let previous = std::mem::replace(&mut served[bank(word)], word);
            clashes |= previous != u32::MAX && previous != word;
        }
        if clashes {
            let mut distinct: Vec<_> = words.collect();
            distinct.sort_unstable();
            distinct.dedup();
            let mut depths = [0; LANES];
            distinct.into_iter().for_each(|word| depths[bank(word)] += 1);
            extra += depths.into_iter().max().unwrap_or(1) - 1;
        }
    }
    extra
}
