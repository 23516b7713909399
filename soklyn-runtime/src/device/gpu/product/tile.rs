//! Choosing how a product is cut into blocks.

use super::multiplier::{Multiplier, stored_type};
use super::problem::Problem;
use super::stage::{Piece, Stage};
use crate::device::gpu::Target;
use crate::scalar::Precision;
use crate::{Error, Result};

const SIDES: [usize; 6] = [4, 8, 16, 32, 64, 128];
const THREADS: usize = 256;
const MOST_SPLITS: usize = 256;
/// Splits only serve to occupy idle multiprocessors, so they never need more partial sums than this.
const MOST_PARTIAL_SUMS: usize = 1 << 24;
/// Each piece that a thread moves costs it registers. 16-bit factors may have twice as many.
const MOST_PIECES: usize = 16;
/// Left for the variables of `block_arrives_last`.
pub const RESERVED_SHARED_BYTES: usize = 64;

/// The tile that `SOKLYN_TILE` asks for, as `ROWSxCOLS` or `ROWSxCOLSxSPLITS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TileRequest {
    sides: [usize; 2],
    splits: Option<usize>,
}

impl TileRequest {
    pub fn from_environment() -> Result<Option<Self>> {
        let value = std::env::var_os("SOKLYN_TILE").filter(|value| !value.is_empty());
        value.map(|value| value.to_string_lossy().parse()).transpose()
    }
}

impl std::str::FromStr for TileRequest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let numbers: Option<Vec<usize>> = text.trim().split('x').map(|number| number.parse().ok()).collect();
        match numbers.as_deref() {
            Some(&[rows, cols, ref splits @ ..])
                if SIDES.contains(&rows) && SIDES.contains(&cols) && matches!(splits, [] | [1..=MOST_SPLITS]) =>
            {
                Ok(Self { sides: [rows, cols], splits: splits.first().copied() })
            }
            _ => Err(Error::invalid(format!(
                "SOKLYN_TILE is `{text}`; use ROWSxCOLS or ROWSxCOLSxSPLITS, such as 64x64x2, with sides among \
                 {SIDES:?} and at most {MOST_SPLITS} splits"
            ))),
        }
    }
}

/// The work of one block. The kernel's template explains the parts.
#[derive(Clone, Copy)]
pub struct Tile {
    pub multiplier: Multiplier,
    /// The terms in one stage.
    pub terms: usize,
    pub stages: usize,
    pub slices: usize,
    pub splits: usize,
    /// The terms in one split: a multiple of those in a stage.
    pub split_terms: usize,
}

impl Tile {
    /// The tile of least cost, if any fits the target.
    pub fn best(problem: &Problem, target: &Target) -> Option<Self> {
        let shapes = SIDES.into_iter().flat_map(|rows| SIDES.map(|cols| [rows, cols]));
        Self::cheapest(problem, target, shapes)
    }

    /// The tile that was asked for, if it fits the target and the precision.
    pub fn requested(problem: &Problem, target: &Target, request: TileRequest) -> Option<Self> {
        match request.splits {
            Some(splits) => Self::new(problem, target, request.sides, splits),
            None => Self::cheapest(problem, target, [request.sides].into_iter()),
        }
    }

    fn cheapest(problem: &Problem, target: &Target, shapes: impl Iterator<Item = [usize; 2]>) -> Option<Self> {
        let splits = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, MOST_SPLITS];
        let tiles = shapes.flat_map(|sides| splits.map(|splits| Self::new(problem, target, sides, splits))).flatten();
        tiles.min_by_key(|tile| tile.cost(problem, target) as u64)
    }

    fn new(problem: &Problem, target: &Target, sides: [usize; 2], splits: usize) -> Option<Self> {
        let ([rows, cols], precision) = (sides, problem.precision);
        let along_terms = [problem.a.along_terms, problem.b.along_terms];
        let share = match (precision, rows * cols) {
            (Precision::F32, 128..4096) => [4, 4],
            (Precision::F32, 4096..8192) => [8, 4],
            // Four terms of eight lines of each factor leave too few registers for 64 sums.
            (Precision::F32, 8192..) if along_terms == [true; 2] => [8, 4],
            (Precision::F32, 8192..) => [8, 8],
            _ if precision == Precision::F32 || rows < 16 || cols < 16 => return None,
            (_, 8192..) => [64, 32],
            _ => [rows.min(32), cols.min(32)],
        };
        let multiplier = Multiplier { precision, tile: sides, share, along_terms };
        let (workers, element) = (multiplier.workers(), stored_type(precision).bytes());
        let most_threads = THREADS.min(target.max_threads);
        let room = target.shared_bytes.saturating_sub(RESERVED_SHARED_BYTES);
        if workers > most_threads || (splits > 1 && splits * problem.sums() > MOST_PARTIAL_SUMS) {
            return None;
        }

        // Stages are as deep as they can be, since each costs a barrier.
        let needed = problem.terms.capacity.div_ceil(splits);
        let fewest = multiplier.terms().max(8);
        let stage_limit = if multiplier.on_tensor_cores() && element == 2 { 32 << 10 } else { 18 << 10 };
        let depths = [128, 64, 32, 16, 8].into_iter().filter(|&terms| terms >= fewest);
        let depths = depths.filter(|&terms| terms == fewest || terms < 2 * needed);
        depths.filter(|terms| (rows + cols) * terms * element <= stage_limit.min(room / 2)).find_map(|terms| {
            let split_terms = needed.next_multiple_of(terms);
            let pipelined = [problem.a, problem.b].iter().all(|f| Piece::new(f.run, element).is_asynchronous(target));
            let deepest = if pipelined { (room / ((rows + cols) * terms * element)).min(3) } else { 2 };
            let tile = Self {
                multiplier,
                terms,
                stages: (split_terms / terms).clamp(2, deepest),
                slices: (most_threads / workers).min(terms / multiplier.terms()),
                splits: problem.terms.capacity.div_ceil(split_terms),
                split_terms,
            };
            let fits = tile.shared_bytes() <= room && tile.threads() >= 32.min(most_threads);
            (fits && tile.pieces(problem) * element <= MOST_PIECES * 4).then_some(tile)
        })
    }

    pub fn threads(&self) -> usize {
        self.multiplier.workers() * self.slices
    }

    pub fn factors(&self, problem: &Problem) -> [Stage; 2] {
        let [rows, cols] = self.multiplier.tile;
        [(&problem.a, rows), (&problem.b, cols)].map(|(f, lines)| Stage::new(f, lines, self.terms, problem.precision))
    }

    /// How many blocks must fit a multiprocessor's registers: two, unless a thread needs more than half of the most.
    pub fn resident_blocks(&self, problem: &Problem, target: &Target) -> usize {
        let [rows, cols] = self.multiplier.own();
        let few_sums = rows * cols <= if self.multiplier.on_tensor_cores() { 32 } else { 16 };
        // Before sm_80, pieces wait in registers too.
        if few_sums && target.has_tensor_cores() && self.pieces(problem) <= MOST_PIECES / 2 { 2 } else { 1 }
    }

    /// How many pieces of both factors each thread moves for a stage.
    fn pieces(&self, problem: &Problem) -> usize {
        self.factors(problem).iter().map(|stage| stage.pieces(self.threads())).sum()
    }

    /// The number of tiles down and across each product.
    pub fn counts(&self, problem: &Problem) -> [usize; 2] {
        let [rows, cols] = self.multiplier.tile;
        [problem.lines.capacity.div_ceil(rows), problem.cols.div_ceil(cols)]
    }

    /// Floats between rows of sums in shared memory, so chosen that a warp's stores spread over the banks.
    pub fn band_pitch(&self) -> usize {
        self.multiplier.tile[1] + if self.multiplier.on_tensor_cores() { 8 } else { 4 }
    }

    /// How many rows of sums pass through shared memory at once: those that fit where the stages were.
    pub fn band_rows(&self) -> usize {
        let fitting = self.ring_bytes() / (self.slices * self.band_pitch() * 4);
        self.multiplier.tile[0].min(1 << fitting.max(4).ilog2())
    }

    pub fn shared_bytes(&self) -> usize {
        self.ring_bytes().max(self.slices * self.band_rows() * self.band_pitch() * 4)
    }

    fn ring_bytes(&self) -> usize {
        let [rows, cols] = self.multiplier.tile;
        self.stages * (rows + cols) * self.terms * stored_type(self.multiplier.precision).bytes()
    }

    /// A figure, roughly in cycles, whose only use is to rank tiles. Its constants come from the published
    /// throughputs and latencies of GPUs; none was fitted to a measurement.
    fn cost(&self, problem: &Problem, target: &Target) -> f64 {
        const BYTES_A_CYCLE: f64 = 32.0;
        const MEMORY_LATENCY: f64 = 600.0;
        let ([rows, cols], [down, across]) = (self.multiplier.tile, self.counts(problem));
        let blocks_each = (problem.batch.capacity * down * across * self.splits).div_ceil(target.processors);
        let steps = (self.split_terms / self.terms) as f64;

        let arithmetic = (rows * cols * self.terms) as f64 / self.multiplier.rate();
        let lines = rows.min(problem.lines.capacity) + cols.min(problem.cols);
        let traffic = (lines * self.terms * stored_type(problem.precision).bytes()) as f64 / BYTES_A_CYCLE;
        let addressing = (self.pieces(problem) * self.threads()) as f64 / 16.0;
        let slices_meeting = (rows * cols * self.slices) as f64 / 12.0;
        let work = steps * (arithmetic + addressing).max(traffic) + slices_meeting;
        // Blocks that share a multiprocessor wait at the same time.
        let bands = (rows / self.band_rows()) as f64;
        let waiting = MEMORY_LATENCY * (1.0 + bands / 2.0 + steps / self.stages as f64);

        let partial_bytes = (rows.min(problem.lines.capacity) * cols.min(problem.cols) * self.splits * 4) as f64;
        let joining = MEMORY_LATENCY * (3.0 + self.splits as f64 / 8.0) + partial_bytes / BYTES_A_CYCLE;
        let joining = if self.splits > 1 { joining } else { 0.0 };
        let waves = blocks_each.div_ceil(self.resident_blocks(problem, target));
        blocks_each as f64 * work + waves as f64 * waiting + joining
    }
}
