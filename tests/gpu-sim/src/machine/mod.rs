//! Runs a launch: its blocks one at a time in a random order, and each block's warps from barrier to barrier.

mod access;
mod collective;
mod global;
mod matrix;
mod races;
mod traffic;
mod transfer;
mod warp;

use crate::counters::{KernelCounters, Tally};
use crate::error::{Result, ensure};
use crate::kernel::{BarrierReduction, Kernel, Operation, Special};
use crate::lanes::{LANES, Mask, Row};
use crate::memory::{AddressSpace, POISON, Touch};
use crate::random::Random;
use global::Global;
use races::Races;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};
use warp::Warp;

/// A kernel with everything that `cuLaunchKernel` gave it.
pub struct Launch {
    /// The client's handle for the kernel.
    pub function: usize,
    pub kernel: Arc<Kernel>,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared_bytes: usize,
    pub parameters: Vec<u8>,
    /// The only memory that the launch may touch, if the client said.
    pub extents: Option<Vec<Range<u64>>>,
}

pub struct Outcome {
    pub counters: KernelCounters,
    pub touches: Vec<Touch>,
}

/// What the warps of a launch share.
struct Machine<'a> {
    launch: &'a Launch,
    kernel: &'a Kernel,
    parameters: Vec<u8>,
    global: Global<'a>,
    shared: Vec<u8>,
    /// Where each shared array lies in `shared`, the dynamic one first.
    shared_arrays: Vec<Range<usize>>,
    races: &'a mut Races,
    /// One for each loop.
    tallies: Vec<Tally>,
    branches_left: u64,
}

/// Race records are large, and need no clearing between launches, so they are kept for reuse.
static SPARE_RACES: Mutex<Vec<Races>> = Mutex::new(Vec::new());

pub fn run(launch: &Launch, memory: &AddressSpace, random: &mut Random, branch_limit: u64) -> Result<Outcome> {
    let spare = || SPARE_RACES.lock().unwrap_or_else(PoisonError::into_inner);
    let mut races = spare().pop().unwrap_or_default();
    let outcome = Machine::new(launch, memory, &mut races).and_then(|machine| machine.run_grid(random, branch_limit));
    spare().push(races);
    outcome.map_err(|error| error.at(format_args!("kernel `{}`", launch.kernel.name)))
}

impl<'a> Machine<'a> {
    fn new(launch: &'a Launch, memory: &'a AddressSpace, races: &'a mut Races) -> Result<Self> {
        /// Dynamic shared memory starts on the first bank.
        const DYNAMIC_ALIGNMENT: usize = 128;
        let kernel = &*launch.kernel;
        let start = kernel.static_shared_bytes().next_multiple_of(DYNAMIC_ALIGNMENT);
        let dynamic = start..start + launch.dynamic_shared_bytes;
        races.begin_launch(dynamic.end, launch.block.iter().product::<u32>() as usize);
        let global = Global::new(memory, launch.extents.as_deref(), races)?;
        Ok(Self {
            launch,
            kernel,
            parameters: global.tag_pointers(&launch.parameters),
            global,
            shared: vec![POISON; dynamic.end],
            shared_arrays: [dynamic].into_iter().chain(kernel.shared_arrays.iter().cloned()).collect(),
            races,
            tallies: vec![Tally::default(); kernel.loop_parents.len()],
            branches_left: 0,
        })
    }

    fn run_grid(mut self, random: &mut Random, branch_limit: u64) -> Result<Outcome> {
        let threads = self.launch.block.iter().product::<u32>() as usize;
        let mut warps: Vec<_> =
            (0..threads).step_by(LANES).map(|first| Warp::new(self.kernel, first, threads)).collect();
        for warp in &mut warps {
            self.set_specials(warp, None);
        }
        for number in random.order(self.launch.grid.iter().map(|&size| u64::from(size)).product()) {
            let block = coordinates(number, self.launch.grid);
            self.branches_left = branch_limit;
            self.run_block(&mut warps, block, random).map_err(|error| error.at(format_args!("block {block:?}")))?;
        }
        let counters = KernelCounters::of_launch(&self.tallies, &self.kernel.loop_parents);
        Ok(Outcome { counters, touches: self.global.touches() })
    }

    fn run_block(&mut self, warps: &mut [Warp], block: [u32; 3], random: &mut Random) -> Result {
        self.shared.fill(POISON);
        self.races.begin_block();
        for warp in warps.iter_mut() {
            warp.restart(self.kernel);
            self.set_specials(warp, Some(block));
        }
        loop {
            for index in random.order(warps.len() as u64) {
                self.run_warp(&mut warps[index as usize])?;
            }
            match warps.iter().find_map(Warp::barrier) {
                Some(barrier) => self.pass_barrier(warps, barrier)?,
                None => return Ok(()),
            }
        }
    }

    /// Releases the threads, all of which must be waiting at the instruction `barrier`.
    fn pass_barrier(&mut self, warps: &mut [Warp], barrier: usize) -> Result {
        let instruction = &self.kernel.code[barrier];
        for warp in warps.iter_mut() {
            let absent = warp.threads & !warp.release(barrier);
            ensure!(
                absent == 0,
                LaunchFailed,
                "PTX line {}: divergent barrier: {} has exited or waits at another barrier",
                instruction.line,
                self.thread_name(warp.first_thread + absent.trailing_zeros() as usize)
            );
        }
        self.races.barrier();
        if let Operation::Barrier(Some(reduction)) = instruction.operation {
            let votes = |warp: &Warp| warp.row(instruction.slots[1]).mask() & warp.threads;
            let result = match reduction {
                BarrierReduction::Count => warps.iter().map(|warp| votes(warp).count_ones()).sum(),
                BarrierReduction::And => warps.iter().all(|warp| votes(warp) == warp.threads).into(),
                BarrierReduction::Or => warps.iter().any(|warp| votes(warp) != 0).into(),
            };
            for warp in warps {
                warp.rows[usize::from(instruction.slots[0])] = Row([result; LANES]);
            }
        }
        Ok(())
    }

    /// Sets the block's index, or without one, the special registers that all blocks have in common.
    fn set_specials(&self, warp: &mut Warp, block: Option<[u32; 3]>) {
        for &(row, special) in &self.kernel.specials {
            if block.is_some() != matches!(special, Special::Block(_)) {
                continue;
            }
            warp.rows[usize::from(row)].0 = std::array::from_fn(|lane| match special {
                Special::Thread(axis) => coordinates((warp.first_thread + lane) as u64, self.launch.block)[axis],
                Special::BlockSize(axis) => self.launch.block[axis],
                Special::Block(axis) => block.unwrap_or_default()[axis],
                Special::GridSize(axis) => self.launch.grid[axis],
                Special::Lane => lane as u32,
                Special::Warp => (warp.first_thread / LANES) as u32,
                Special::LaneMask(chosen) => {
                    let parts: [Mask; 3] = [(1 << lane) - 1, 1 << lane, !1 << lane];
                    parts.iter().zip(chosen).filter(|part| part.1).map(|part| part.0).sum()
                }
                Special::DynamicSharedBytes => self.launch.dynamic_shared_bytes as u32,
            });
        }
    }

    fn thread_name(&self, thread: usize) -> String {
        format!("thread {:?}", coordinates(thread as u64, self.launch.block))
    }
}

fn coordinates(number: u64, size: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = size.map(u64::from);
    [number % x, number / x % y, number / x / y].map(|coordinate| coordinate as u32)
}
