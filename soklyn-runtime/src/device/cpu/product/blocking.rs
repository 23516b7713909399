//! How a product is cut into blocks that fit the caches and keep the threads busy.

use super::Role;
use super::tile::{ROW_VECTORS, TILE_ROWS};
use crate::device::cpu::step::{CYCLES_A_THREAD, Loader};
use crate::program::Product;

/// The most terms that are summed in registers at once.
pub const DEPTH: usize = 320;
/// The elements of a packed block of `b`: half of a small second-level cache.
const PACKED_ELEMENTS: usize = 64 << 10;
/// The elements of a thread's running sums.
const SUM_ELEMENTS: usize = 136 << 10;
/// Factors up to this many elements stay in the first-level cache as they are.
const COMPACT_ELEMENTS: usize = 8 << 10;
/// Rows that are packed, multiplied and finished together.
pub const BAND: usize = 8 * TILE_ROWS;

/// Only `chunk` affects the order of a sum, and only it must not depend on the number of threads.
pub struct Blocking {
    /// The columns of a tile.
    pub panel: usize,
    /// The columns of a task: whole panels.
    pub cols: usize,
    /// The number of blocks of rows.
    pub row_blocks: usize,
    /// The terms of a task. If these are not all of them, partial sums go to shared memory.
    pub chunk: usize,
    pub packs_a: bool,
    /// If not, it still packs a last panel that is not whole vectors.
    pub packs_b: bool,
}

/// The length of the fewest equal pieces, of at most [`DEPTH`], of a sum.
#[inline]
pub fn depth(terms: usize) -> usize {
    if terms <= DEPTH { terms } else { terms.div_ceil(terms.div_ceil(DEPTH)) }
}

impl Blocking {
    /// For `m` rows and `k` terms at a time. With `prepacked`, all of `b` is packed before the product runs.
    pub fn new(product: &Product, [m, k]: [usize; 2], role: Role, prepacked: bool, loader: &Loader) -> Self {
        let (batch, n, alone) = (product.batch.capacity, product.n, role == Role::Alone);
        let lanes = loader.simd.lanes();
        let panel = (lanes * if m == 1 { ROW_VECTORS } else { loader.simd.panel() }).min(n.next_multiple_of(lanes));
        let splits = alone && batch == 1 && m * n <= 16 << 10 && k >= 1024;
        let chunk = if splits { k.div_ceil(32).max(256) } else { k };
        let depth = depth(chunk);
        let packs_a =
            product.a.row_stride == 1 && product.a.col_stride * depth > COMPACT_ELEMENTS && n > 2 * panel && m > 1;
        let scattered = product.b.row_stride > panel && product.b.row_stride * depth > COMPACT_ELEMENTS;
        let packs_b = !prepacked && (product.b.col_stride != 1 || (scattered && m > 2 * TILE_ROWS));

        let (panels, strips) = (n.div_ceil(panel), m.div_ceil(TILE_ROWS));
        let most_panels = ((PACKED_ELEMENTS / depth).min(1024) / panel).max(1);
        let threads =
            (batch * m.max(4) * n * k / (2 * lanes) / CYCLES_A_THREAD).clamp(1, if alone { loader.threads } else { 1 });
        // Cycles for each element of a factor that a task reads, beyond those of the multiply-adds.
        let (a_cost, b_cost) = (if packs_a { 0.7 } else { 0.25 }, if packs_b { 0.5 } else { 0.1 });
        let mut best = (f64::INFINITY, 0, 0);
        let factors: &[usize] = if threads > 1 { &[1, 2, 3, 4, 6, 8, 12, 16, 32, 64] } else { &[1] };
        for &col_factor in factors {
            let cols = panels.div_ceil(panels.div_ceil(most_panels) * col_factor) * panel;
            let fewest = if k > depth { (m * cols).div_ceil(SUM_ELEMENTS) } else { 1 };
            for &row_factor in factors {
                let rows = strips.div_ceil(fewest * row_factor) * TILE_ROWS;
                let tasks = batch * k.div_ceil(chunk) * m.div_ceil(rows) * n.div_ceil(cols);
                let (height, width) = (rows.min(m) as f64, cols as f64);
                let task =
                    chunk as f64 * (height * width / (2 * lanes) as f64 + height * a_cost + width * b_cost) + 500.0;
                // Threads never run equally fast, and the slowest finishes part of a task late.
                let cost = task * (tasks.div_ceil(threads) as f64 + if threads > 1 { 0.1 } else { 0.0 });
                if cost < best.0 {
                    best = (cost, cols, m.div_ceil(rows));
                }
            }
        }
        Self { panel, cols: best.1, row_blocks: best.2, chunk, packs_a, packs_b }
    }

    /// The rows of a task: whole tiles.
    #[inline]
    pub fn rows(&self, m: usize) -> usize {
        if self.row_blocks == 1 { m } else { m.div_ceil(self.row_blocks) }.next_multiple_of(TILE_ROWS)
    }
}
