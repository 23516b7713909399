//! Copies between two layouts of a matrix.

use super::simd::{Routine, Vector, prefetch};

/// A matrix in memory, as lines of lanes. Strides are in elements.
#[derive(Clone, Copy)]
pub struct Grid {
    pub at: *mut f32,
    pub line: usize,
    pub lane: usize,
}

impl Grid {
    /// The part from this line and lane on. It need not exist.
    #[inline(always)]
    pub fn from(self, line: usize, lane: usize) -> Self {
        Self { at: self.at.wrapping_add(line * self.line + lane * self.lane), ..self }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Self { at: self.at, line: self.lane, lane: self.line }
    }
}

/// Copies `lines` by `width` elements between matrices that do not overlap.
pub struct Transfer {
    pub to: Grid,
    pub from: Grid,
    pub lines: usize,
    pub width: usize,
    /// Whether each line of `to` has room for whole vectors, whose other lanes may be overwritten.
    pub padded: bool,
}

impl Routine for Transfer {
    #[inline(always)]
    unsafe fn run<V: Vector>(&Self { to, from, lines, width, padded }: &Self) {
        let (whole, rest) = (width - width % V::LANES, width % V::LANES);
        // SAFETY: every branch stays within the two matrices, or within the padding that `to` is said to have.
        unsafe {
            if to.lane == 1 && from.lane == 1 && whole == 0 {
                for line in 0..lines {
                    let (to, value) = (to.from(line, 0).at, V::load_first(from.from(line, 0).at, rest));
                    if padded { value.store(to) } else { value.store_first(to, rest) }
                }
            } else if to.lane == 1 && from.lane <= 1 {
                for line in 0..lines {
                    let (to, source) = (to.from(line, 0).at, from.from(line, 0).at);
                    let last = if from.lane == 0 {
                        let value = V::splat(*source);
                        for lane in (0..whole).step_by(V::LANES) {
                            value.store(to.add(lane));
                        }
                        value
                    } else {
                        for lane in (0..whole).step_by(V::LANES) {
                            V::load(source.add(lane)).store(to.add(lane));
                        }
                        if rest == 0 {
                            continue;
                        }
                        V::load_first(source.add(whole), rest)
                    };
                    if padded && rest > 0 { last.store(to.add(whole)) } else { last.store_first(to.add(whole), rest) }
                }
            } else {
                let transposed = match (to.lane, from.line, to.line, from.lane) {
                    (1, 1, _, _) => transpose::<V>(to, from.transposed(), width, lines),
                    (_, _, 1, 1) => transpose::<V>(to.transposed(), from, lines, width),
                    _ => false,
                };
                if !transposed {
                    one_by_one(to, from, lines, width);
                }
            }
        }
    }
}

/// Makes the `rows` lines of `from` the lanes of `to`, if the matrix is large enough for vectors.
#[inline(always)]
unsafe fn transpose<V: Vector>(to: Grid, from: Grid, rows: usize, cols: usize) -> bool {
    // The last block in each direction overlaps the one before it, so none is partial.
    // SAFETY: every block lies within both matrices.
    unsafe {
        if rows >= V::LANES && cols >= 4 {
            for row in (0..rows).step_by(V::LANES) {
                let row = row.min(rows - V::LANES);
                for col in (0..cols).step_by(4) {
                    let col = col.min(cols - 4);
                    // Four turns use up a cache line of each row, and together ask for those of the next rows.
                    for ahead in 0..V::LANES / 4 {
                        prefetch(
                            from.at.wrapping_add(
                                (row + V::LANES + col / 4 % 4 * (V::LANES / 4) + ahead) * from.line + col,
                            ),
                        );
                    }
                    let columns = V::load_columns(from.at.add(row * from.line + col), from.line);
                    for (index, column) in columns.iter().enumerate() {
                        column.store(to.at.add((col + index) * to.line + row));
                    }
                }
            }
        } else if cols >= V::LANES && rows >= 4 {
            for row in (0..rows).step_by(4) {
                let row = row.min(rows - 4);
                for col in (0..cols).step_by(V::LANES) {
                    let col = col.min(cols - V::LANES);
                    let (at, step) = (from.at.add(row * from.line + col), from.line);
                    let four =
                        [V::load(at), V::load(at.add(step)), V::load(at.add(2 * step)), V::load(at.add(3 * step))];
                    V::store_columns(four, to.at.add(col * to.line + row), to.line);
                }
            }
        } else {
            return false;
        }
    }
    true
}

#[inline(never)]
unsafe fn one_by_one(to: Grid, from: Grid, lines: usize, width: usize) {
    let (to, from, lines, width) =
        if lines > width { (to.transposed(), from.transposed(), width, lines) } else { (to, from, lines, width) };
    for line in 0..lines {
        for lane in 0..width {
            // SAFETY: the caller vouches for both matrices.
            unsafe { *to.from(line, lane).at = *from.from(line, lane).at };
        }
    }
}
