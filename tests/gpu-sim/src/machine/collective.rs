//! Shuffles, votes and reductions among the lanes of a warp.

use super::Machine;
use super::warp::Warp;
use crate::error::{Result, bail};
use crate::kernel::{Collective, Instruction, Shuffle};
use crate::lanes::{LANES, Mask, Row, lanes_of};

impl Machine<'_> {
    /// Executes an operation at which every live member has arrived.
    pub(super) fn collective(
        &mut self,
        warp: &mut Warp,
        instruction: &Instruction,
        collective: Collective,
        active: Mask,
    ) -> Result {
        let slots = &instruction.slots;
        let masks = warp.row(slots[0]).0;
        if let Some(lane) = lanes_of(active).find(|&lane| masks[lane] >> lane & 1 == 0) {
            bail!(
                LaunchFailed,
                "{} is not in its own member mask {:#010x}",
                self.thread_name(warp.first_thread + lane),
                masks[lane]
            );
        }
        let members = |lane: usize| masks[lane] & active;
        let values = || warp.row(slots[3]).0;
        let vote = |result: fn(Mask, Mask) -> u32| {
            let votes = warp.row(slots[3]).mask();
            std::array::from_fn(|lane| result(votes & members(lane), members(lane)))
        };
        let mut in_range = [0; LANES];
        let results: [u32; LANES] = match collective {
            Collective::Sync => {
                self.races.sync_warp(warp.first_thread, active);
                return Ok(());
            }
            Collective::Shuffle(mode) => {
                let (values, distances, bounds) = (values(), warp.row(slots[4]), warp.row(slots[5]));
                std::array::from_fn(|lane| {
                    let source = shuffle_source(mode, lane as u32, distances.0[lane], bounds.0[lane]);
                    in_range[lane] = source.is_some().into();
                    let source = source.unwrap_or(lane) % LANES;
                    if members(lane) >> source & 1 == 1 { values[source] } else { Row::POISON.0[lane] }
                })
            }
            Collective::All => vote(|votes, members| (votes == members).into()),
            Collective::Any => vote(|votes, _| (votes != 0).into()),
            Collective::Uniform => vote(|votes, members| (votes == 0 || votes == members).into()),
            Collective::Ballot => vote(|votes, _| votes),
            Collective::MatchAny => {
                let values = values();
                std::array::from_fn(|lane| {
                    lanes_of(members(lane)).filter(|&other| values[other] == values[lane]).map(|other| 1 << other).sum()
                })
            }
            Collective::Reduce(combine) => {
                let values = values();
                std::array::from_fn(|lane| {
                    lanes_of(members(lane)).map(|other| values[other]).reduce(combine).unwrap_or(0)
                })
            }
        };
        warp.assign(slots[1], results, active);
        warp.assign(slots[2], in_range, active);
        Ok(())
    }
}

/// The lane that `lane` reads, unless that lies outside its segment. `bounds` packs a segment mask above a limit.
#[inline]
fn shuffle_source(mode: Shuffle, lane: u32, distance: u32, bounds: u32) -> Option<usize> {
    let (distance, segment) = (distance & 31, bounds >> 8 & 31);
    let limit = lane & segment | bounds & 31 & !segment;
    let source = match mode {
        Shuffle::Up => {
            return lane.checked_sub(distance).filter(|&source| source >= limit).map(|source| source as usize);
        }
        Shuffle::Down => lane + distance,
        Shuffle::Butterfly => lane ^ distance,
        Shuffle::Index => lane & segment | distance & !segment,
    };
    (source <= limit).then_some(source as usize)
}
