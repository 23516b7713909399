//! Which accesses are ordered, and what each does to the record of its word.

use super::handoff::Handoffs;
use crate::kernel::Intent;
use crate::lanes::LANES;

/// A time in the high bits, then flags, then a thread of the block. It is signed because AVX2 compares only those.
pub type Stamp = i64;

const THREAD: Stamp = (1 << 10) - 1;
/// Other lanes of the thread's warp made this access too.
const LANES_TOO: Stamp = 1 << 10;
/// Other warps made this access too.
const WARPS_TOO: Stamp = 1 << 11;
const ATOMIC: Stamp = 1 << 12;
/// A `cp.async` to this word is under way.
const PENDING: Stamp = 1 << 13;
/// The word has a record for each byte, and its `read` is their index.
pub const SPLIT: Stamp = 1 << 14;
const TICK: Stamp = 1 << 16;
/// The bits in which the stamps of different warps differ.
const WARP: Stamp = THREAD & !(LANES as Stamp - 1) | WARPS_TOO;

#[derive(Clone, Copy, Default)]
pub struct Record {
    pub write: Stamp,
    pub read: Stamp,
}

#[derive(Clone, Copy)]
pub struct Access {
    pub stamp: Stamp,
    /// Stamps before this are from an earlier launch, or for shared memory, an earlier block.
    pub oldest: Stamp,
    pub intent: Intent,
}

/// What an access ran into.
pub struct Conflict {
    pub earlier: &'static str,
    pub by: Culprit,
}

pub enum Culprit {
    Thread(usize),
    SeveralThreads,
    AnotherBlock,
}

/// What is known to have happened before now.
#[derive(Default)]
pub struct Order {
    pub now: Stamp,
    pub launch_start: Stamp,
    pub block_start: Stamp,
    pub last_barrier: Stamp,
    /// When each thread last passed a `__syncwarp()`.
    pub synced: Vec<Stamp>,
    pub handoffs: Handoffs,
}

impl Order {
    pub fn tick(&mut self) -> Stamp {
        self.now += TICK;
        self.now
    }

    /// Records an access to consecutive words if it is plainly free of races, and otherwise changes nothing. Each
    /// thread in turn takes `EACH` of the words. This is [`Self::visit`] for the usual cases, without branches.
    #[inline(always)]
    pub fn visit_plainly<const WORDS: usize, const EACH: usize>(
        &self,
        writes: &mut [Stamp; WORDS],
        reads: &mut [Stamp; WORDS],
        access: Access,
    ) -> bool {
        let (now, block_start, last_barrier, oldest) = (self.now, self.block_start, self.last_barrier, access.oldest);
        let stamp = |word: usize| access.stamp + (word / EACH) as Stamp;
        let is_past = |earlier: Stamp, stamp: Stamp| {
            let is_own = (earlier ^ stamp) & (TICK - 1) == 0;
            ((earlier < oldest) | (earlier >= block_start) & ((earlier < last_barrier) | is_own))
                & (earlier & (PENDING | SPLIT) == 0)
        };
        let mut is_plain = true;
        match access.intent {
            Intent::Atomic => return false,
            Intent::Write | Intent::AsyncWrite => {
                for word in 0..WORDS {
                    is_plain &= is_past(writes[word], stamp(word)) & is_past(reads[word], stamp(word));
                }
                if is_plain {
                    let flag = if access.intent == Intent::AsyncWrite { PENDING } else { 0 };
                    *writes = std::array::from_fn(|word| stamp(word) | flag);
                }
            }
            Intent::Read | Intent::ReadOnly => {
                let newest_write = if access.intent == Intent::ReadOnly { oldest } else { Stamp::MAX };
                for word in 0..WORDS {
                    let may_be_synced =
                        (reads[word] >= last_barrier) & (reads[word] < now) & ((reads[word] ^ stamp(word)) & WARP == 0);
                    is_plain &= is_past(writes[word], stamp(word)) & (writes[word] < newest_write) & !may_be_synced;
                }
                if is_plain {
                    *reads = std::array::from_fn(|word| self.join_unsynced(reads[word], stamp(word), oldest));
                }
            }
        }
        is_plain
    }

    /// Checks and records an access. `unchanged` says whether a write leaves the bytes as they were.
    pub fn visit(&self, record: &mut Record, access: Access, unchanged: bool) -> Result<(), Conflict> {
        let (Record { write, read }, Access { stamp, oldest, intent }) = (*record, access);
        let is_racing = |earlier: Stamp| earlier >= oldest && !self.precedes(earlier, stamp);
        if write >= oldest && write & PENDING != 0 {
            return Err(self.conflict("an unfinished cp.async", write));
        }
        if write >= oldest && intent == Intent::ReadOnly {
            return Err(self.conflict("a write, which ld.global.nc may miss,", write));
        }
        let commutes =
            if write & ATOMIC != 0 { intent == Intent::Atomic } else { intent == Intent::Write && unchanged };
        if !commutes && is_racing(write) {
            return Err(self.conflict(if write & ATOMIC != 0 { "an atomic" } else { "a write" }, write));
        }
        if !matches!(intent, Intent::Read | Intent::ReadOnly) && is_racing(read) {
            return Err(self.conflict(if intent == Intent::Atomic { "a plain access" } else { "a read" }, read));
        }
        match intent {
            Intent::Read | Intent::ReadOnly => record.read = self.join(read, stamp, oldest),
            Intent::Write => record.write = if is_racing(write) { self.join(write, stamp, oldest) } else { stamp },
            Intent::Atomic => {
                // Other threads' atomics must follow the last plain write too, so it is kept in place of a read.
                record.read = if write & ATOMIC == 0 { read.max(write) } else { read };
                // Atomics on a word happen in sequence, so this block's stands for those of earlier blocks.
                record.write = self.join(write, stamp, self.block_start) | ATOMIC;
            }
            Intent::AsyncWrite => record.write = stamp | PENDING,
        }
        Ok(())
    }

    /// One stamp that stands for two accesses: whatever races with either races with it.
    #[inline]
    fn join(&self, earlier: Stamp, stamp: Stamp, oldest: Stamp) -> Stamp {
        let is_synced = (self.last_barrier..self.now).contains(&earlier) && self.precedes(earlier, stamp);
        if is_synced { stamp } else { self.join_unsynced(earlier, stamp, oldest) }
    }

    /// [`Self::join`], when no `__syncwarp()` lies between the accesses.
    #[inline(always)]
    fn join_unsynced(&self, earlier: Stamp, stamp: Stamp, oldest: Stamp) -> Stamp {
        let difference = earlier ^ stamp;
        let lanes = if difference & (THREAD | LANES_TOO) != 0 { LANES_TOO } else { 0 };
        let others = if difference & WARP != 0 { WARPS_TOO } else { lanes };
        let joined = stamp | if earlier < self.last_barrier { 0 } else { others };
        if (earlier >= oldest) & (earlier < self.block_start) { earlier } else { joined }
    }

    /// Whether an access of this launch is ordered before the present one.
    fn precedes(&self, earlier: Stamp, stamp: Stamp) -> bool {
        let (them, us) = ((earlier & THREAD) as usize, (stamp & THREAD) as usize);
        let alone = earlier & (LANES_TOO | WARPS_TOO) == 0;
        if earlier < self.block_start {
            return self.handoffs.delivers(earlier, alone.then_some(them), |acquire| self.precedes(acquire, stamp));
        }
        let same_warp = (earlier ^ stamp) & WARP == 0;
        earlier < self.last_barrier
            || alone && them == us
            || same_warp && earlier < self.synced[them].min(self.synced[us])
    }

    fn conflict(&self, earlier: &'static str, stamp: Stamp) -> Conflict {
        let by = match stamp & (LANES_TOO | WARPS_TOO) {
            _ if stamp < self.block_start => Culprit::AnotherBlock,
            0 => Culprit::Thread((stamp & THREAD) as usize),
            _ => Culprit::SeveralThreads,
        };
        Conflict { earlier, by }
    }
}
