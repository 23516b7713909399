//! Which queued work is ordered before which, and the conflicts between work that is not.

use super::Handle;
use crate::error::{Result, bail};
use crate::memory::Touch;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

/// A vector clock: for each stream, how many of its entries lie in the past.
#[derive(Clone, Default)]
pub struct Clock(pub BTreeMap<Handle, u64>);

impl Clock {
    pub fn get(&self, stream: Handle) -> u64 {
        self.0.get(&stream).copied().unwrap_or(0)
    }

    pub fn merge(&mut self, other: &Self) {
        for (&stream, &count) in &other.0 {
            let known = self.0.entry(stream).or_default();
            *known = count.max(*known);
        }
    }

    /// Adds an entry to `stream`, and returns its place in the order.
    pub fn advance(&mut self, stream: Handle) -> Moment {
        *self.0.entry(stream).or_default() += 1;
        Moment { stream, clock: Arc::new(self.clone()) }
    }
}

/// One entry of a stream, with all that comes before it.
#[derive(Clone)]
pub struct Moment {
    pub stream: Handle,
    pub clock: Arc<Clock>,
}

impl Moment {
    /// Its position in its stream, from 1.
    pub fn number(&self) -> u64 {
        self.clock.get(self.stream)
    }

    /// Whether this is in the past of `clock`.
    pub fn is_within(&self, clock: &Clock) -> bool {
        self.number() <= clock.get(self.stream)
    }
}

/// The memory that a kernel or copy touched.
#[derive(Clone)]
pub struct Footprint {
    pub name: String,
    pub touches: Vec<Touch>,
}

/// The footprints of recent work on each stream.
#[derive(Default)]
pub struct History(BTreeMap<Handle, VecDeque<(Moment, Vec<Footprint>)>>);

impl History {
    /// Entries kept for each stream. Races further apart than this go unseen.
    const DEPTH: usize = 256;

    /// Records work, and fails if it conflicts with work that comes neither before nor after it.
    pub fn add(&mut self, moment: &Moment, footprints: Vec<Footprint>) -> Result {
        self.check(moment, &footprints, |other| other.is_within(&moment.clock) || moment.is_within(&other.clock))?;
        let entries = self.0.entry(moment.stream).or_default();
        if entries.len() == Self::DEPTH {
            entries.pop_front();
        }
        entries.push_back((moment.clone(), footprints));
        Ok(())
    }

    pub fn check(&self, moment: &Moment, footprints: &[Footprint], is_ordered: impl Fn(&Moment) -> bool) -> Result {
        let elsewhere = self.0.iter().filter(|(stream, _)| **stream != moment.stream).flat_map(|(_, entries)| entries);
        let unordered = elsewhere.filter(|(other, _)| !is_ordered(other));
        for theirs in unordered.flat_map(|(_, footprints)| footprints) {
            for ours in footprints {
                if let Some(touch) =
                    ours.touches.iter().find(|touch| theirs.touches.iter().any(|other| touch.conflicts_with(other)))
                {
                    let (start, end) = (touch.range.start, touch.range.end);
                    bail!(
                        LaunchFailed,
                        "race between streams: no event orders {} and {}, within {start:#x}..{end:#x}",
                        theirs.name,
                        ours.name
                    );
                }
            }
        }
        Ok(())
    }

    pub fn forget(&mut self, stream: Handle) {
        self.0.remove(&stream);
    }
}
