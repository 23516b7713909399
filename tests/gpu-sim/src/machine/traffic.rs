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
                    let array = self.shared_arrays.get(((address >> SHARED_ARRAY_SHIFT) as usize).wrapping_sub(1));
                    array.map_or(0, |array| array.start as u32) + address as u32 % (1 << SHARED_ARRAY_SHIFT)
                };
                tally.shared_accesses += 1;
                tally.bank_conflicts += match request.bytes {
                    16 => extra_passes::<8>(request, position),
                    8 => extra_passes::<16>(request, position),
                    _ => extra_passes::<32>(request, position),
                };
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
fn extra_passes<const GROUP: usize>(request: Request, position: impl Fn(u64) -> u32) -> u64 {
    let mut extra = 0;
    for first in (0..LANES).step_by(GROUP) {
        let lanes = request.lanes >> first & Mask::MAX >> (LANES - GROUP);
        if lanes == 0 {
            continue;
        }
        // Accesses are aligned to their size, so one wider than a bank can count as one wide word in one wide bank.
        // An idle lane repeats an active one, which costs nothing.
        let active = |lane: usize| if lanes >> lane & 1 == 1 { lane } else { lanes.trailing_zeros() as usize };
        let mut words: [u32; GROUP] = std::array::from_fn(|lane| {
            position(request.addresses[(first + active(lane)) % LANES]) / (PASS_BYTES / GROUP) as u32
        });
        let (bank, mut served) = (|word: u32| word as usize % GROUP, [0; GROUP]);
        words.iter().for_each(|&word| served[bank(word)] = word);
        if words.iter().fold(0, |clashes, &word| clashes | served[bank(word)] ^ word) != 0 {
            words.sort_unstable();
            let mut depths = [0; GROUP];
            words.chunk_by(|a, b| a == b).for_each(|same| depths[bank(same[0])] += 1);
            extra += depths.into_iter().max().unwrap_or(1) - 1;
        }
    }
    extra
}
