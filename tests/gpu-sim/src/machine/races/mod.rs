//! Finds conflicting accesses that nothing orders.
//!
//! Every word of memory has a record of its last write and its reads, each a stamp: a time and a thread. Time moves
//! at each block, barrier, warp synchronisation and fence, and never goes back, so stamps from earlier launches are
//! simply too old to matter. A word that is accessed in parts gets a record for each byte.

mod deferred;
mod handoff;
mod order;

pub use order::{Conflict, Culprit};

use crate::kernel::Intent;
use crate::lanes::{LANES, Mask, lanes_of};
use deferred::{Deferred, Read};
use order::{Access, Order, Record, SPLIT, Stamp};
use std::ops::Range;

/// A position is a byte's number among those that have records: shared memory, then the launch's global regions.
#[derive(Default)]
pub struct Races {
    /// The two halves of each word's record, apart so that neighbouring words can be checked as a vector.
    writes: Vec<Stamp>,
    reads: Vec<Stamp>,
    bytes: Vec<[Record; 4]>,
    shared_bytes: usize,
    reserved_words: usize,
    order: Order,
    deferred: Deferred,
}

/// The access of a warp's lanes within one array.
pub struct WarpAccess {
    /// From the lowest position to the highest end.
    pub span: Range<usize>,
    /// Whether all 32 lanes take consecutive places.
    pub is_dense: bool,
    pub lanes: Mask,
    pub bytes: usize,
    pub first_thread: usize,
    pub intent: Intent,
}

impl Races {
    pub fn begin_launch(&mut self, shared_bytes: usize, threads: usize) {
        self.order.launch_start = self.order.tick();
        self.order.synced.resize(threads, 0);
        self.order.handoffs.begin_launch(threads);
        self.bytes.clear();
        (self.shared_bytes, self.reserved_words) = (shared_bytes, 0);
        self.reserve(&(0..shared_bytes as u64));
    }

    /// Makes records for a range of addresses, and returns the position of its first byte.
    pub fn reserve(&mut self, range: &Range<u64>) -> usize {
        let position = 4 * self.reserved_words + range.start as usize % 4;
        self.reserved_words = (position + (range.end - range.start) as usize).div_ceil(4);
        if self.writes.len() < self.reserved_words {
            self.writes.resize(self.reserved_words, 0);
            self.reads.resize(self.reserved_words, 0);
        }
        position
    }

    pub fn begin_block(&mut self) {
        self.barrier();
        self.order.block_start = self.order.now;
        self.order.handoffs.begin_block(self.order.now);
        self.deferred.begin_block(self.shared_bytes);
    }

    pub fn barrier(&mut self) {
        self.order.last_barrier = self.order.tick();
        self.deferred.barrier();
    }

    pub fn sync_warp(&mut self, first_thread: usize, lanes: Mask) {
        self.record_deferred();
        let now = self.order.tick();
        lanes_of(lanes).for_each(|lane| self.order.synced[first_thread + lane] = now);
    }

    pub fn fence(&mut self, first_thread: usize, lanes: Mask) {
        let now = self.order.tick();
        lanes_of(lanes).for_each(|lane| self.order.handoffs.fence(first_thread + lane, now, self.order.last_barrier));
    }

    pub fn start_copy(&mut self, position: usize) {
        self.deferred.start_copy(position);
    }

    /// Notes that the bytes of a `cp.async` have arrived.
    #[inline]
    pub fn finish_copy(&mut self, position: usize, bytes: usize, thread: usize) {
        let words = position / 4..(position + bytes) / 4;
        self.writes[words.clone()].fill(self.order.now | thread as Stamp);
        self.reads[words].fill(0);
        self.deferred.finish_copy(position);
    }

    /// Deals with a warp's access at a stroke, if it can. Otherwise [`Self::check`] must follow for each lane.
    #[inline(always)]
    pub fn admit(&mut self, warp: WarpAccess, position: impl Fn(usize) -> usize) -> bool {
        let WarpAccess { span, is_dense, lanes, bytes, first_thread, intent } = warp;
        if span.start < self.shared_bytes {
            let read =
                || Read { positions: std::array::from_fn(|lane| position(lane) as u32), lanes, bytes, first_thread };
            if intent == Intent::Read && self.deferred.defer(&span, read) {
                return true;
            }
            if intent != Intent::Read && self.deferred.write(&span) {
                self.record_deferred();
            }
        }
        let access = self.access(span.start, first_thread, intent);
        match bytes {
            4 if is_dense => self.check_plainly::<LANES, 1>(span.start, access),
            8 if is_dense => self.check_plainly::<{ 2 * LANES }, 2>(span.start, access),
            16 if is_dense => self.check_plainly::<{ 4 * LANES }, 4>(span.start, access),
            _ => false,
        }
    }

    /// Checks and records one thread's access. `is_unchanged` says whether a write leaves the bytes as they were.
    #[inline(always)]
    pub fn check(
        &mut self,
        position: usize,
        bytes: usize,
        thread: usize,
        intent: Intent,
        is_unchanged: impl FnOnce() -> bool,
    ) -> Result<(), Conflict> {
        let access = self.access(position, thread, intent);
        let is_plain = match bytes {
            4 => self.check_plainly::<1, 1>(position, access),
            8 => self.check_plainly::<2, 2>(position, access),
            16 => self.check_plainly::<4, 4>(position, access),
            _ => false,
        };
        if is_plain { Ok(()) } else { self.check_fully(position..position + bytes, thread, intent, is_unchanged()) }
    }

    #[inline(always)]
    fn access(&self, position: usize, thread: usize, intent: Intent) -> Access {
        let oldest = if position < self.shared_bytes { self.order.block_start } else { self.order.launch_start };
        Access { stamp: self.order.now | thread as Stamp, oldest, intent }
    }

    #[inline(always)]
    fn check_plainly<const WORDS: usize, const EACH: usize>(&mut self, position: usize, access: Access) -> bool {
        let records = self.writes[position / 4..].first_chunk_mut().zip(self.reads[position / 4..].first_chunk_mut());
        records.is_some_and(|(writes, reads)| self.order.visit_plainly::<WORDS, EACH>(writes, reads, access))
    }

    #[inline(never)]
    fn check_fully(
        &mut self,
        positions: Range<usize>,
        thread: usize,
        intent: Intent,
        unchanged: bool,
    ) -> Result<(), Conflict> {
        let access = self.access(positions.start, thread, intent);
        for word in positions.start / 4..positions.end.div_ceil(4) {
            let bytes = positions.start.saturating_sub(4 * word)..(positions.end - 4 * word).min(4);
            let mut record = Record { write: self.writes[word], read: self.reads[word] };
            if record.write & SPLIT != 0 && record.write < access.oldest {
                record = Record::default();
            }
            if record.write & SPLIT == 0 && bytes.len() < 4 {
                self.bytes.push([record; 4]);
                record = Record { write: self.order.now | SPLIT, read: self.bytes.len() as Stamp - 1 };
            }
            let parts = if record.write & SPLIT == 0 {
                std::slice::from_mut(&mut record)
            } else {
                &mut self.bytes[record.read as usize][bytes]
            };
            parts.iter_mut().try_for_each(|part| self.order.visit(part, access, unchanged))?;
            (self.writes[word], self.reads[word]) = (record.write, record.read);
        }
        if intent == Intent::Atomic && positions.start >= self.shared_bytes {
            self.order.handoffs.exchange(positions.start, access.stamp, thread, self.order.last_barrier);
        }
        Ok(())
    }

    #[inline(never)]
    fn record_deferred(&mut self) {
        if self.deferred.reads.is_empty() {
            return;
        }
        let reads = std::mem::take(&mut self.deferred.reads);
        for read in &reads {
            for lane in lanes_of(read.lanes) {
                let checked = self.check(
                    read.positions[lane] as usize,
                    read.bytes,
                    read.first_thread + lane,
                    Intent::Read,
                    || false,
                );
                assert!(checked.is_ok(), "a read is deferred only where nothing has been written");
            }
        }
        self.deferred.reads = reads;
        self.deferred.forget_reads();
    }
}
