//! Data passed between the blocks of a launch.
//!
//! A block releases its accesses by a fence and then an atomic on a counter. A later block acquires them by an atomic
//! on the same counter, and passes them on with its own releases.

use super::order::Stamp;
use std::collections::{BTreeSet, HashMap};

#[derive(Default)]
pub struct Handoffs {
    /// In order of time.
    releases: Vec<Release>,
    /// For each counter that has a release, the counters whose releases it delivers, itself among them.
    delivered: HashMap<usize, BTreeSet<usize>>,
    block_starts: Vec<Stamp>,
    /// The present block's last fence in each thread.
    fences: Vec<Fence>,
    block_has_fence: bool,
    /// The counters that the present block has acquired, and by which atomic.
    acquired: Vec<(usize, Stamp)>,
}

#[derive(Clone, Copy, Default)]
struct Fence {
    time: Stamp,
    last_barrier: Stamp,
}

struct Release {
    time: Stamp,
    counter: usize,
    /// Every thread's accesses before this time are released.
    all_before: Stamp,
    /// So are each thread's accesses before its own time here.
    before: Vec<Stamp>,
}

impl Handoffs {
    pub fn begin_launch(&mut self, threads: usize) {
        *self = Self { fences: vec![Fence::default(); threads], ..Self::default() };
    }

    pub fn begin_block(&mut self, now: Stamp) {
        if std::mem::take(&mut self.block_has_fence) {
            self.fences.fill(Fence::default());
        }
        self.acquired.clear();
        self.block_starts.push(now);
    }

    pub fn fence(&mut self, thread: usize, time: Stamp, last_barrier: Stamp) {
        self.fences[thread] = Fence { time, last_barrier };
        self.block_has_fence = true;
    }

    /// Notes an atomic on a global counter, which acquires and may release.
    pub fn exchange(&mut self, counter: usize, stamp: Stamp, thread: usize, last_barrier: Stamp) {
        self.acquired.extend(self.delivered.get(&counter).into_iter().flatten().map(|&source| (source, stamp)));
        if !self.block_has_fence {
            return;
        }
        // Another thread's fence counts only if a barrier put it before this atomic.
        let known = |(other, fence): (usize, &Fence)| {
            if other == thread || fence.time < last_barrier { *fence } else { Fence::default() }
        };
        let fences = self.fences.iter().enumerate().map(known);
        let before: Vec<_> = fences.clone().map(|fence| fence.time).collect();
        let all_before = fences.map(|fence| fence.last_barrier).chain(before.iter().copied().min()).max().unwrap_or(0);
        self.releases.push(Release { time: stamp, counter, all_before, before });
        self.delivered
            .entry(counter)
            .or_default()
            .extend(self.acquired.iter().map(|acquire| acquire.0).chain([counter]));
    }

    /// Whether an earlier block's access, by one known thread or by several, was handed to the present thread.
    /// `is_past` says whether an atomic of the present block is ordered before that thread's access.
    pub fn delivers(&self, access: Stamp, thread: Option<usize>, is_past: impl Fn(Stamp) -> bool) -> bool {
        let block = self.block_starts.partition_point(|&start| start <= access);
        let since = |time: Stamp| self.releases.partition_point(|release| release.time < time);
        let of_that_block = &self.releases[since(self.block_starts[block - 1])..since(self.block_starts[block])];
        of_that_block.iter().any(|release| {
            (access < release.all_before || thread.is_some_and(|thread| access < release.before[thread]))
                && self.acquired.iter().any(|&(counter, acquire)| counter == release.counter && is_past(acquire))
        })
    }
}
