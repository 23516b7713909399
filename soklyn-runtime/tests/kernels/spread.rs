//! Kernels large enough that a GPU spreads them over blocks, passes or launches.

use crate::Target;
use crate::case::{Case, Fill, Tolerance};
use crate::expression::{Expression, per_col, per_row, scalar, strided};
use soklyn_runtime::device::gpu::{self, Schedule};
use soklyn_runtime::program::*;
use soklyn_runtime::scalar::Binary::*;
use soklyn_runtime::scalar::{DType, Reduction, Unary};

/// Rows that no block can hold: a softmax with column sums, beside reductions that are only stored or summed.
pub fn spread_long_rows(target: &Target) {
    let (rows, cols) = (3, 4201);
    let mut case = Case::new("long rows");
    let extent = case.live(rows);
    let input = case.dense_input(rows, cols);

    let mut softmax = Expression::default();
    let x = softmax.load(input.clone());
    let largest = softmax.reduce_row(Reduction::Max, x);
    let shifted = softmax.binary(Sub, x, largest);
    let weight = softmax.unary(Unary::Exp, shifted);
    let total = softmax.reduce_row(Reduction::Sum, weight);
    let y = softmax.binary(Div, weight, total);
    softmax.store(case.dense_output(rows, cols), y);
    softmax.store(per_row(case.output(rows), rows), largest);
    softmax.reduce_columns(Reduction::Sum, per_col(case.output(cols), cols), shifted);

    let mut norms = Expression::default();
    let x = norms.load(input);
    let scaled = norms.with(Mul, x, per_col(case.input(cols), cols));
    let square = norms.binary(Mul, x, x);
    let (largest, squares) = (norms.reduce_row(Reduction::Max, scaled), norms.reduce_row(Reduction::Sum, square));
    norms.store(strided(case.output(2 * rows), 1, &[(rows, 2)], &[]), largest);
    norms.reduce_columns(Reduction::Sum, scalar(case.output(1)), squares);

    let each = |e: Expression| Loop { rows: extent, cols, segment: None, guard: None, body: e.0 };
    case.push(Kernel::Loops(vec![each(softmax), each(norms)]));
    case.check(target);
}

/// Column totals of many blocks, in one kernel: a tree of two levels, split segments, and two loops of one form.
pub fn spread_column_totals(target: &Target) {
    let mut case = Case::new("column totals");
    let batch = case.live(3);
    let shapes = [(90, 300, None), (700, 20, Some(700)), (3000, 1, None), (4100, 1, None)];
    let loops = shapes.map(|(per_row, cols, segment)| {
        let (rows, segments) = (batch.times(per_row), if segment.is_some() { 3 } else { 1 });
        let mut e = Expression::default();
        let mut x = e.load(case.dense_input(rows.capacity, cols));
        if cols == 300 {
            let largest = e.reduce_row(Reduction::Max, x);
            x = e.binary(Mul, x, largest);
        }
        e.reduce_columns(Reduction::Max, case.dense_output(segments, cols), x);
        e.reduce_columns(Reduction::Sum, case.dense_output(segments, cols), x);
        Loop { rows, cols, segment, guard: None, body: e.0 }
    });
    case.push(Kernel::Loops(loops.to_vec()));
    case.check(target);
}

/// More tensors than one launch takes.
pub fn spread_many_loops(target: &Target) {
    let mut case = Case::new("many loops");
    let rate = case.word(DType::F32, 0.5f32.to_bits());
    let update = |number: usize| {
        let len = 1 + number % 9;
        let mut e = Expression::default();
        let weights = case.dense_input(1, len);
        let mut value = e.load(weights.clone());
        for _ in 0..7 {
            value = e.with(Add, value, case.dense_input(1, len));
        }
        let value = e.with(Mul, value, scalar(rate));
        e.store(weights, value);
        Loop { rows: Extent::fixed(1), cols: len, segment: None, guard: None, body: e.0 }
    };
    let loops = (0..70).map(update).collect();
    case.push(Kernel::Loops(loops));
    case.check(target);
}

/// Embedding gradients: few targets with many rows each, and many wide targets that most rows miss.
pub fn spread_embedding_gradients(target: &Target) {
    for (count, inner, targets) in [(2500, 5, 3), (90, 131, 2203)] {
        let mut case = Case::new(format!("{count} rows of {inner} into {targets}"));
        let scatter = Scatter {
            outer: Extent::fixed(1),
            count: case.live(count),
            inner,
            targets,
            values: case.operand(DType::F32, 0, count * inner, Fill::Uniform(1.0)),
            indices: case.operand(DType::U32, 0, count, Fill::Indices(targets)),
            shared_indices: true,
            output: case.operand(DType::F32, 0, targets * inner, Fill::Poison),
        };
        case.tolerate_all(Tolerance::Exact);
        case.push(Kernel::Scatter(scatter));
        case.check(target);
    }
}

/// The steps of an unrolled recurrence differ only in their tensors and offsets.
#[test]
fn a_thousand_like_kernels_compile_once() {
    let (steps, rows, cols) = (1000, 8, 32);
    let mut case = Case::new("a recurrence");
    let (extent, sequence) = (case.live(rows), case.input(rows * steps * cols));
    let mut state = case.dense_input(rows, cols);
    for step in 0..steps {
        let mut e = Expression::default();
        let x = e.load(strided(sequence, step * cols, &[(rows, steps * cols)], &[(cols, 1)]));
        let sum = e.with(Add, x, state);
        state = Access::dense(case.temporary(DType::F32, rows * cols), rows, cols);
        e.store(state.clone(), sum);
        case.push_loop(extent, cols, e.0);
    }
    let schedule = Schedule::new(&case.program, &gpu::Target::cuda(80)).unwrap();
    assert_eq!((schedule.steps.len(), schedule.functions.len()), (steps, 1));
}
