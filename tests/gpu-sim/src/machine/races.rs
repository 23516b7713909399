//! Finds conflicting accesses that nothing orders.
//!
//! Every word of memory has a record of its last write and its reads, each a stamp: a time and a thread. Time moves
//! at each block, barrier, warp synchronisation and fence, and never goes back, so stamps from earlier launches are
//! simply too old to matter. A word that is accessed in parts gets a record for each byte.

use super::handoff::Handoffs;
use crate::kernel::Intent;
use crate::lanes::{LANES, Mask, lanes_of};
use std::ops::Range;

/// A time in the high bits, then flags, then a thread of the block.
pub type Stamp = u64;

const THREAD: Stamp = (1 << 10) - 1;
/// Other lanes of the thread's warp made this access too.
const LANES_TOO: Stamp = 1 << 10;
/// Other warps made this access too.
const WARPS_TOO: Stamp = 1 << 11;
const ATOMIC: Stamp = 1 << 12;
/// A `cp.async` to this word is under way.
const PENDING: Stamp = 1 << 13;
/// The word has a record for each byte, and its `read` is their index.
const SPLIT: Stamp = 1 << 14;
const TICK: Stamp = 1 << 16;

#[derive(Clone, Copy, Default)]
struct Record {
    write: Stamp,
    read: Stamp,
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

#[derive(Default)]
pub struct Races {
    /// The records of shared memory, then those of the launch's global regions.
    words: Vec<Record>,
    bytes: Vec<[Record; 4]>,
    shared_words: usize,
    reserved_words: usize,
    order: Order,
}

/// What is known to have happened before now.
#[derive(Default)]
struct Order {
    now: Stamp,
    launch_start: Stamp,
    block_start: Stamp,
    last_barrier: Stamp,
    /// When each thread last passed a `__syncwarp()`.
    synced: Vec<Stamp>,
    handoffs: Handoffs,
}

impl Races {
    pub fn begin_launch(&mut self, shared_bytes: usize, threads: usize) {
        self.order.launch_start = self.order.tick();
        self.order.synced.resize(threads, 0);
        self.order.handoffs.begin_launch(threads);
        self.bytes.clear();
        self.reserved_words = 0;
        self.reserve(&(0..shared_bytes as u64));
        self.shared_words = self.reserved_words;
    }

    /// Makes records for a range of addresses, and returns the position of its first byte.
    pub fn reserve(&mut self, range: &Range<u64>) -> usize {
        let position = 4 * self.reserved_words + range.start as usize % 4;
        self.reserved_words = (position + (range.end - range.start) as usize).div_ceil(4);
        if self.words.len() < self.reserved_words {
            self.words.resize(self.reserved_words, Record::default());
        }
        position
    }

    pub fn begin_block(&mut self) {
        self.barrier();
        self.order.block_start = self.order.now;
        self.order.handoffs.begin_block(self.order.now);
    }

    pub fn barrier(&mut self) {
        self.order.last_barrier = self.order.tick();
    }

    pub fn sync_warp(&mut self, first_thread: usize, lanes: Mask) {
        let now = self.order.tick();
        lanes_of(lanes).for_each(|lane| self.order.synced[first_thread + lane] = now);
    }

    pub fn fence(&mut self, first_thread: usize, lanes: Mask) {
        let now = self.order.tick();
        lanes_of(lanes).for_each(|lane| self.order.handoffs.fence(first_thread + lane, now, self.order.last_barrier));
    }

    /// Notes that the bytes of a `cp.async` have arrived.
    pub fn complete_copy(&mut self, position: usize, bytes: usize, thread: usize) {
        self.words[position / 4..][..bytes / 4].fill(Record { write: self.order.now | thread as Stamp, read: 0 });
    }

    /// Checks and records an access. `unchanged` says whether a write leaves the bytes as they were.
    #[inline(always)]
    pub fn access(
        &mut self,
        position: usize,
        bytes: usize,
        thread: usize,
        intent: Intent,
        unchanged: bool,
    ) -> Result<(), Conflict> {
        let (first, order) = (position / 4, &self.order);
        let oldest = if first < self.shared_words { order.block_start } else { order.launch_start };
        let access = Access { stamp: order.now | thread as Stamp, oldest, intent, unchanged };
        if bytes < 4 || position % 4 != 0 || bytes % 4 != 0 {
            return self.access_bytes(position..position + bytes, access);
        }
        for word in first..first + bytes / 4 {
            let record = &mut self.words[word];
            if record.write & SPLIT != 0 {
                self.access_split_word(word, access)?;
            } else {
                self.order.visit(record, access)?;
            }
        }
        if intent == Intent::Atomic && first >= self.shared_words {
            self.order.handoffs.exchange(position, access.stamp, thread, self.order.last_barrier);
        }
        Ok(())
    }

    #[inline(never)]
    fn access_split_word(&mut self, word: usize, access: Access) -> Result<(), Conflict> {
        if self.words[word].write >= access.oldest {
            return self.access_bytes(4 * word..4 * word + 4, access);
        }
        self.words[word] = Record::default();
        self.order.visit(&mut self.words[word], access)
    }

    #[inline(never)]
    fn access_bytes(&mut self, positions: Range<usize>, access: Access) -> Result<(), Conflict> {
        for position in positions {
            let word = &mut self.words[position / 4];
            if word.write & SPLIT == 0 || word.write < access.oldest {
                self.bytes.push([if word.write & SPLIT == 0 { *word } else { Record::default() }; 4]);
                *word = Record { write: self.order.now | SPLIT, read: self.bytes.len() as Stamp - 1 };
            }
            self.order.visit(&mut self.bytes[word.read as usize][position % 4], access)?;
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Access {
    stamp: Stamp,
    /// Stamps before this are from an earlier launch, or for shared memory, an earlier block.
    oldest: Stamp,
    intent: Intent,
    unchanged: bool,
}

impl Order {
    fn tick(&mut self) -> Stamp {
        self.now += TICK;
        self.now
    }

    #[inline(always)]
    fn visit(&self, record: &mut Record, access: Access) -> Result<(), Conflict> {
        let Access { stamp, oldest, intent, .. } = access;
        let settled = |earlier: Stamp| {
            earlier < oldest || self.block_start <= earlier && earlier < self.last_barrier && earlier & PENDING == 0
        };
        match intent {
            Intent::Read if settled(record.write) => record.read = self.join(record.read, stamp, oldest),
            Intent::ReadOnly if record.write < oldest => record.read = self.join(record.read, stamp, oldest),
            Intent::Write if settled(record.write) && settled(record.read) => record.write = stamp,
            _ => return self.visit_contended(record, access),
        }
        Ok(())
    }

    #[inline(never)]
    fn visit_contended(
        &self,
        record: &mut Record,
        Access { stamp, oldest, intent, unchanged }: Access,
    ) -> Result<(), Conflict> {
        let Record { write, read } = *record;
        let is_racing = |earlier: Stamp| earlier >= oldest && !self.precedes(earlier, stamp);
        if write >= oldest && write & PENDING != 0 {
            return Err(self.conflict("an unfinished cp.async", write));
        }
        if intent == Intent::ReadOnly {
            return Err(self.conflict("a write, which ld.global.nc may miss,", write));
        }
        let commutes =
            if write & ATOMIC != 0 { intent == Intent::Atomic } else { intent == Intent::Write && unchanged };
        if !commutes && is_racing(write) {
            return Err(self.conflict(if write & ATOMIC != 0 { "an atomic" } else { "a write" }, write));
        }
        if intent != Intent::Read && is_racing(read) {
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
    #[inline(always)]
    fn join(&self, earlier: Stamp, stamp: Stamp, oldest: Stamp) -> Stamp {
        if earlier < self.last_barrier {
            return if (oldest..self.block_start).contains(&earlier) { earlier } else { stamp };
        }
        let difference = (earlier ^ stamp) & (THREAD | LANES_TOO | WARPS_TOO);
        if difference & !LANES_TOO >= LANES as Stamp {
            stamp | WARPS_TOO
        } else if difference == 0 || earlier < self.now && self.precedes(earlier, stamp) {
            stamp
        } else {
            stamp | LANES_TOO
        }
    }

    /// Whether an access of this launch is ordered before the present one.
    fn precedes(&self, earlier: Stamp, stamp: Stamp) -> bool {
        let (them, us) = ((earlier & THREAD) as usize, (stamp & THREAD) as usize);
        let alone = earlier & (LANES_TOO | WARPS_TOO) == 0;
        if earlier < self.block_start {
            return self.handoffs.delivers(earlier, alone.then_some(them), |acquire| self.precedes(acquire, stamp));
        }
        let same_warp = earlier & WARPS_TOO == 0 && them / LANES == us / LANES;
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
