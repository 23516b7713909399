//! The micro-kernel: a product whose left factor is gathered through two tables of offsets.

use crate::device::cpu::simd::{Routine, Simd, Vector, prefetch};

/// The most rows that are summed in registers at once.
const TILE_ROWS: usize = 6;
/// The most elements of `b` that rows share before the next are taken: half of a first-level cache.
const BLOCK_ELEMENTS: usize = 4096;
const UNROLL: usize = 4;

/// How an element of `a` meets a row of `b`.
#[derive(Clone, Copy)]
pub struct Arithmetic {
    /// Whether an element is a pair of 16-bit integers and a sum is a 32-bit one, rather than both being floats.
    pub integer: bool,
    /// Whether the elements from that one on meet one column each, rather than that one meeting all.
    pub depthwise: bool,
}

/// `c[places[i] + j]` becomes the sum over `k` of `a[rows[i] + terms[k]] * b[k * b_stride + j]`.
///
/// There is at least one row. The columns `j` are whole vectors, and no more than a panel.
#[derive(Clone, Copy)]
pub struct Gathered<'a> {
    pub a: *const f32,
    pub rows: &'a [usize],
    pub terms: &'a [usize],
    pub b: *const f32,
    pub b_stride: usize,
    pub cols: usize,
    pub c: *mut f32,
    pub places: &'a [usize],
    /// Whether the sums are added to what `c` holds.
    pub add: bool,
}

impl Gathered<'_> {
    /// Computes it, and meanwhile fetches what follows `b`, since filters are packed in the order of their use.
    ///
    /// # Safety
    /// All the elements that it names exist, and no other thread uses those of `c`.
    pub unsafe fn run(&self, simd: Simd, arithmetic: Arithmetic) {
        macro_rules! entry {
            ($terms:ty) => {
                match self.cols / simd.lanes() {
                    1 => simd.entry::<Tiles<$terms, 1>, Self>(),
                    2 => simd.entry::<Tiles<$terms, 2>, Self>(),
                    3 => simd.entry::<Tiles<$terms, 3>, Self>(),
                    _ => simd.entry::<Tiles<$terms, 4>, Self>(),
                }
            };
        }
        let entry = match (arithmetic.integer, arithmetic.depthwise) {
            (false, false) => entry!(Kind<false, false>),
            (false, true) => entry!(Kind<false, true>),
            (true, false) => entry!(Kind<true, false>),
            (true, true) => entry!(Kind<true, true>),
        };
        // SAFETY: the caller vouches for the memory, and a `Simd` for the instructions.
        unsafe { entry(self) }
    }
}

/// An [`Arithmetic`] as a type.
trait Terms {
    const INTEGER: bool;
    const BROADCASTS: bool;
}

struct Kind<const INTEGER: bool, const DEPTHWISE: bool>;

impl<const INTEGER: bool, const DEPTHWISE: bool> Terms for Kind<INTEGER, DEPTHWISE> {
    const INTEGER: bool = INTEGER;
    const BROADCASTS: bool = !DEPTHWISE;
}

struct Tiles<T, const VECTORS: usize>(T);

impl<T: Terms, const VECTORS: usize> Routine<Gathered<'_>> for Tiles<T, VECTORS> {
    #[inline(always)]
    unsafe fn run<V: Vector>(whole: &Gathered) {
        if const { VECTORS > V::PANEL } {
            unreachable!("the columns are more than a panel");
        } else {
            let (rows, depth, most) = (whole.rows.len(), whole.terms.len(), BLOCK_ELEMENTS / (VECTORS * V::LANES));
            let block = if depth <= most { depth } else { depth.div_ceil(depth.div_ceil(most)) };
            let fetch_step = (UNROLL * VECTORS * V::LANES).div_ceil(rows.div_ceil(TILE_ROWS));
            let mut first = 0;
            loop {
                let terms = &whole.terms[first..depth.min(first + block)];
                let b = whole.b.wrapping_add(first * whole.b_stride);
                let part = Gathered { terms, b, add: whole.add || first > 0, ..*whole };
                let mut fetch = Fetch { at: b.wrapping_add(terms.len() * whole.b_stride), step: fetch_step };
                let mut row = 0;
                while row < rows {
                    // SAFETY: the caller vouches for every row.
                    row += unsafe {
                        if const { T::BROADCASTS && VECTORS == V::PANEL } {
                            // The last rows are split so that no tile has too few sums to keep the processor busy.
                            match rows - row {
                                ..=4 | 7 | 8 => tile::<V, T, 4, VECTORS>(&part, row, &mut fetch),
                                5 | 9 | 13 => tile::<V, T, 5, VECTORS>(&part, row, &mut fetch),
                                _ => tile::<V, T, TILE_ROWS, VECTORS>(&part, row, &mut fetch),
                            }
                        } else {
                            tile::<V, T, TILE_ROWS, VECTORS>(&part, row, &mut fetch)
                        }
                    };
                }
                first += block;
                if first >= depth {
                    break;
                }
            }
        }
    }
}

/// The next address to prefetch, and how far it moves for each [`UNROLL`] terms.
struct Fetch {
    at: *const f32,
    step: usize,
}

/// Computes `ROWS` rows from `first`, or those that there are, and gives `ROWS`.
#[inline(always)]
unsafe fn tile<V: Vector, T: Terms, const ROWS: usize, const VECTORS: usize>(
    part: &Gathered,
    first: usize,
    fetch: &mut Fetch,
) -> usize {
    let last = part.rows.len() - 1;
    // SAFETY: rows past the last repeat it and are not stored; the caller vouches for the rest.
    unsafe {
        let mut lines = [part.a; ROWS];
        for (row, line) in lines.iter_mut().enumerate() {
            *line = part.a.add(*part.rows.get_unchecked(last.min(first + row)));
        }
        let mut sums = [[V::splat(0.0); VECTORS]; ROWS];
        let mut b = part.b;
        let (groups, rest) = part.terms.as_chunks::<UNROLL>();
        for group in groups {
            prefetch(fetch.at);
            fetch.at = fetch.at.wrapping_add(fetch.step);
            for &term in group {
                add_term::<V, T, ROWS, VECTORS>(&mut sums, &lines, term, b);
                b = b.wrapping_add(part.b_stride);
            }
        }
        for &term in rest {
            add_term::<V, T, ROWS, VECTORS>(&mut sums, &lines, term, b);
            b = b.wrapping_add(part.b_stride);
        }
        for (row, sums) in sums.iter().enumerate() {
            if first + row <= last {
                let c = part.c.add(*part.places.get_unchecked(first + row));
                for (vector, &sum) in sums.iter().enumerate() {
                    let c = c.add(vector * V::LANES);
                    match part.add {
                        false => sum.store(c),
                        true if T::INTEGER => sum.int_add(V::load(c)).store(c),
                        true => (sum + V::load(c)).store(c),
                    }
                }
            }
        }
    }
    ROWS
}

#[inline(always)]
unsafe fn add_term<V: Vector, T: Terms, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; ROWS],
    lines: &[*const f32; ROWS],
    term: usize,
    b: *const f32,
) {
    // SAFETY: the caller vouches for this term of each line, and for this row of `b`.
    unsafe {
        let mut right = sums[0];
        for (vector, value) in right.iter_mut().enumerate() {
            *value = V::load(b.add(vector * V::LANES));
        }
        for row in 0..ROWS {
            let a = lines[row].add(term);
            for vector in 0..VECTORS {
                let left = if T::BROADCASTS { V::splat(*a) } else { V::load(a.add(vector * V::LANES)) };
                let (right, sum) = (right[vector], &mut sums[row][vector]);
                *sum = if T::INTEGER { sum.int_add(left.pair_dot(right)) } else { left.mul_add(right, *sum) };
            }
        }
    }
}
