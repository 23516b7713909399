//! Products and convolutions in one form: for each `z`, the sums over terms of `a(z, line, term) * b(z, col, term)`.

use super::{alignment, uint};
use crate::device::gpu::{offset_of, splice};
use crate::program::{Body, ConvPass, Convolution, Extent, Matrix, Operand, Product};
use crate::scalar::Precision;

/// No access moves more elements than this.
const LONGEST_RUN: usize = 8;

/// What a product kernel computes.
pub struct Problem<'a> {
    /// The range of `z`.
    pub batch: Extent,
    pub lines: Extent,
    pub cols: usize,
    pub terms: Extent,
    pub a: Factor,
    pub b: Factor,
    /// Within each run of this many terms, both factors are evenly spaced, and exist throughout or not at all.
    pub term_run: usize,
    pub precision: Precision,
    pub epilogue: &'a Body,
    /// The C functions that locate elements of the factors and of the result.
    pub locators: String,
}

/// How one factor lies in memory. A line of `b` is a column of the result.
#[derive(Clone, Copy)]
pub struct Factor {
    pub start: Operand,
    /// Neighbouring terms are neighbours in memory. Otherwise neighbouring lines are.
    pub along_terms: bool,
    /// Runs of this many neighbours are aligned, and exist throughout or not at all.
    pub run: usize,
    /// Elements between terms of one [run](Problem::term_run).
    pub term_stride: usize,
    /// Elements between lines, where they are evenly spaced, as they always are in `b`.
    pub line_stride: usize,
}

impl Factor {
    /// A matrix with these lines and terms, each a count and a stride.
    pub fn of_matrix(matrix: &Matrix, lines: (Extent, usize), terms: (Extent, usize)) -> Self {
        let along_terms = terms.1 == 1 && (lines.1 != 1 || terms.0.capacity >= lines.0.capacity);
        let (inner, outer) = if along_terms { (terms, lines) } else { (lines, terms) };
        let length = inner.0.live.map_or(inner.0.capacity, |live| live.per_row);
        let pitch = if outer.0.capacity > 1 { outer.1 } else { 0 };
        let starts = matrix.batch.axes().iter().map(|axis| axis.stride).chain([matrix.offset, pitch, length]);
        Self {
            start: Operand { tensor: matrix.tensor, offset: matrix.offset },
            along_terms,
            run: if inner.1 == 1 { alignment(LONGEST_RUN, starts) } else { 1 },
            term_stride: terms.1,
            line_stride: lines.1,
        }
    }

    /// A channels-last tensor, whose terms or else whose lines step through one group's channels.
    fn of_channels(start: Operand, along_terms: bool, per_group: usize, groups: usize) -> Self {
        let (term_stride, line_stride) = if along_terms { (1, per_group * groups) } else { (per_group * groups, 1) };
        Self { start, along_terms, run: alignment(LONGEST_RUN, [start.offset, per_group]), term_stride, line_stride }
    }
}

impl<'a> Problem<'a> {
    pub fn of_product(product: &'a Product) -> Self {
        let Product { batch, m, n, k, ref a, ref b, precision, ref epilogue } = *product;
        let locators = splice(
            soklyn_kernels::product::MATRIX,
            &[
                ("A_BATCH", &offset_of(&a.batch, "z")),
                ("A_LINE_STRIDE", &uint(a.row_stride)),
                ("A_TERM_STRIDE", &uint(a.col_stride)),
                ("B_BATCH", &offset_of(&b.batch, "z")),
                ("B_LINE_STRIDE", &uint(b.col_stride)),
                ("B_TERM_STRIDE", &uint(b.row_stride)),
                ("LINE_CAPACITY", &uint(m.capacity)),
            ],
        );
        Self {
            batch,
            lines: m,
            cols: n,
            terms: k,
            a: Factor::of_matrix(a, (m, a.row_stride), (k, a.col_stride)),
            b: Factor::of_matrix(b, (Extent::fixed(n), b.col_stride), (k, b.row_stride)),
            term_run: k.capacity,
            precision,
            epilogue,
            locators,
        }
    }

    pub fn of_convolution(convolution: &'a Convolution) -> Self {
        let Convolution { pass, images, window, groups, operands: [first, second], precision, .. } = *convolution;
        let (group_in, group_out) = (convolution.in_channels / groups, convolution.out_channels / groups);
        let patch = Extent::fixed(window.kernel[0] * window.kernel[1] * group_in);
        let positions = images.times(window.output[0] * window.output[1]);
        let phases = [0, 1].map(|axis| if window.dilation[axis] == 1 { window.stride[axis] } else { 1 });
        let per_phase = |sizes: [usize; 2]| sizes[0].div_ceil(phases[0]) * sizes[1].div_ceil(phases[1]);
        let forward = Self {
            batch: Extent::fixed(groups),
            lines: positions,
            cols: group_out,
            terms: patch,
            a: Factor::of_channels(first, true, group_in, groups),
            b: Factor::of_channels(second, false, group_out, groups),
            term_run: group_in,
            precision,
            epilogue: &convolution.epilogue,
            locators: convolution_locators(convolution, phases),
        };
        match pass {
            ConvPass::Forward => forward,
            ConvPass::Weight => {
                let a = Factor::of_channels(first, false, group_in, groups);
                Self { lines: patch, terms: positions, a, term_run: 1, ..forward }
            }
            ConvPass::Input => Self {
                batch: Extent::fixed(groups * phases[0] * phases[1]),
                lines: images.times(per_phase(window.input)),
                cols: group_in,
                terms: Extent::fixed(per_phase(window.kernel) * group_out),
                a: Factor::of_channels(first, true, group_out, groups),
                b: Factor::of_channels(second, true, group_out, groups),
                term_run: group_out,
                ..forward
            },
        }
    }

    /// How many sums there are for a full batch.
    pub fn sums(&self) -> usize {
        self.batch.capacity * self.lines.capacity * self.cols
    }

    /// How many neighbouring columns an epilogue takes at once.
    pub fn lanes(&self) -> usize {
        if self.cols.is_multiple_of(4) { 4 } else { 1 }
    }
}

fn convolution_locators(convolution: &Convolution, phases: [usize; 2]) -> String {
    let Convolution { window, groups, .. } = *convolution;
    let pass = match convolution.pass {
        ConvPass::Forward => "FORWARD_PASS",
        ConvPass::Input => "INPUT_PASS",
        ConvPass::Weight => "WEIGHT_PASS",
    };
    let text = splice(
        soklyn_kernels::product::CONVOLUTION,
        &[
            ("PASS", &pass),
            ("GROUPS", &uint(groups)),
            ("GROUP_IN", &uint(convolution.in_channels / groups)),
            ("GROUP_OUT", &uint(convolution.out_channels / groups)),
        ],
    );
    let pairs = [
        ("IN", window.input),
        ("OUT", window.output),
        ("TAPS", window.kernel),
        ("STRIDE", window.stride),
        ("DILATION", window.dilation),
        ("PAD", window.padding),
        ("PHASES", phases),
    ];
    pairs.into_iter().fold(text, |text, (name, [height, width])| {
        splice(&text, &[(&format!("{name}_H"), &uint(height)), (&format!("{name}_W"), &uint(width))])
    })
}
