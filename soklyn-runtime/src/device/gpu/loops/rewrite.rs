//! Loops with the same effects in shapes that suit a GPU.

use super::layout::{holds_row, lanes, reduces_columns, reduces_rows};
use crate::device::gpu::Target;
use crate::program::{Access, Axis, Effect, Extent, Instruction, Live, Loop, Place, Register, Storage, Strides};
use crate::scalar::{DType, Reduction};
use std::borrow::Cow;

/// The loops that carry out one loop. Those of one pass are independent, and each pass needs the one before.
pub fn passes(original: &Loop, tensors: &mut Cow<[Storage]>, target: &Target) -> Vec<Vec<Loop>> {
    let mut rest = original.clone();
    let mut passes = Vec::new();
    while reduces_rows(&rest) && !holds_row(rest.cols, target) {
        let pass = first_reductions(&rest).into_iter().map(|register| spread_reduction(&mut rest, register, tensors));
        passes.push(pass.collect());
        prune(&mut rest);
    }
    if !rest.body.effects.is_empty() {
        passes.push(vec![simplify(rest)]);
    }
    passes
}

/// The row reductions that depend on no other.
fn first_reductions(each: &Loop) -> Vec<Register> {
    let (mut after_one, mut first) = (Vec::<bool>::new(), Vec::new());
    for (register, instruction) in each.body.instructions.iter().enumerate() {
        let inherited = instruction.operands().any(|operand| after_one[operand]);
        let reduces = matches!(instruction, Instruction::ReduceRow(..));
        first.extend((reduces && !inherited).then_some(register));
        after_one.push(inherited || reduces);
    }
    first
}

/// Takes the reduction of a long row out of a loop. It becomes a column reduction over all elements, with a segment
/// for each row, which any number of blocks can share.
fn spread_reduction(rest: &mut Loop, register: Register, tensors: &mut Cow<[Storage]>) -> Loop {
    let Instruction::ReduceRow(op, value) = rest.body.instructions[register] else { unreachable!("not a reduction") };
    let mut spread = rest.clone();
    let (result, segment) = take_sole_effect(rest, register, op).unwrap_or_else(|| {
        let len = rest.rows.capacity;
        let access = Access::dense(tensors.len(), len, 1);
        tensors.to_mut().push(Storage { dtype: DType::F32, len, place: Place::Local, constant: false });
        rest.body.instructions[register] = Instruction::Load(access.clone());
        (access, Some(1))
    });
    spread.body.effects.clear();
    spread.body.effects.push(Effect::Raise(result.tensor, value));
    prune(&mut spread);
    let (rows, cols) = (spread.rows, spread.cols);
    for (down, across) in strides(&mut spread) {
        (*down, *across) = (flatten(down, across, rows.capacity, cols), Strides::default());
    }
    spread.body.effects[0] = Effect::ReduceColumns(op, result, spread.body.effects[0].register());
    Loop { rows: rows.times(cols), cols: 1, segment: segment.map(|rows| rows * cols), ..spread }
}

/// If all that a loop does with a row reduction is to store it or to go on reducing it, removes that effect, and gives
/// its destination and the rows that meet in each result.
fn take_sole_effect(each: &mut Loop, register: Register, op: Reduction) -> Option<(Access, Option<usize>)> {
    let body = &each.body;
    let mut users = (0..body.effects.len()).filter(|&index| body.effects[index].register() == register);
    let (Some(index), None) = (users.next(), users.next()) else { return None };
    let (access, segment) = match &body.effects[index] {
        Effect::Store(access, _) => (access.clone(), Some(1)),
        Effect::ReduceColumns(then, access, _) if *then == op => (access.clone(), each.segment),
        _ => return None,
    };
    let is_operand = body.instructions.iter().flat_map(Instruction::operands).any(|operand| operand == register);
    if is_operand || !access.cols.is_zero() || body.reads().any(|tensor| tensor == access.tensor) {
        return None;
    }
    each.body.effects.remove(index);
    Some((access, segment))
}

/// Makes reductions over one row into stores, and gives a map over contiguous elements one form whatever its shape.
fn simplify(mut each: Loop) -> Loop {
    if each.segment.unwrap_or(each.rows.capacity) == 1 {
        for effect in &mut each.body.effects {
            if let Effect::ReduceColumns(_, access, register) = effect {
                *effect = Effect::Store(access.clone(), *register);
            }
        }
    }
    if reduces_rows(&each) || reduces_columns(&each) {
        return each;
    }
    let (rows, cols) = (each.rows, each.cols);
    let width = lanes(rows.live.map_or(rows.capacity, |live| live.per_row) * cols);
    let runs = rows.capacity * cols / width;
    let mut flat = each.clone();
    for (down, across) in strides(&mut flat) {
        let Some(stride) = flatten(down, across, rows.capacity, cols).linear() else { return each };
        // At least two rows, so that the code for a single run is the code for many.
        (*down, *across) = (Strides::even(runs.max(2), stride * width), Strides::even(width, stride));
    }
    let live = rows.live.map(|live| Live { per_row: live.per_row * cols / width, ..live });
    Loop { rows: Extent { capacity: runs, live }, cols: width, segment: None, ..flat }
}

/// The row and column parts of every access and index, but for the results of column reductions.
fn strides(each: &mut Loop) -> impl Iterator<Item = (&mut Strides, &mut Strides)> {
    let read = each.body.instructions.iter_mut().filter_map(|instruction| match instruction {
        Instruction::Load(Access { rows, cols, .. })
        | Instruction::Gather { access: Access { rows, cols, .. }, .. }
        | Instruction::Index { rows, cols, .. } => Some((rows, cols)),
        _ => None,
    });
    read.chain(each.body.effects.iter_mut().filter_map(|effect| match effect {
        Effect::Store(Access { rows, cols, .. }, _) => Some((rows, cols)),
        _ => None,
    }))
}

/// The map from `row * cols + col`.
fn flatten(down: &Strides, across: &Strides, rows: usize, cols: usize) -> Strides {
    let axes = |strides: &Strides, size: usize| match strides.axes() {
        [] => vec![Axis { size, stride: 0 }],
        [outermost, inner @ ..] => {
            let size = size.div_ceil(inner.iter().map(|axis| axis.size).product());
            [&[Axis { size, ..*outermost }], inner].concat()
        }
    };
    Strides::new(axes(down, rows).into_iter().chain(axes(across, cols)))
}

/// Removes the instructions that no effect needs.
fn prune(each: &mut Loop) {
    let body = &mut each.body;
    let mut used = vec![false; body.instructions.len()];
    body.effects.iter().map(Effect::register).chain(each.guard).for_each(|register| used[register] = true);
    for register in (0..used.len()).rev() {
        if used[register] {
            body.instructions[register].operands().for_each(|operand| used[operand] = true);
        }
    }
    let renamed: Vec<_> =
        used.iter().scan(0, |next, &used| Some(std::mem::replace(next, *next + used as usize))).collect();
    let rename = |register: &mut Register| *register = renamed[*register];
    let mut keep = used.iter();
    body.instructions.retain(|_| keep.next() == Some(&true));
    for instruction in &mut body.instructions {
        match instruction {
            Instruction::Gather { index: a, .. } | Instruction::Unary(_, a) | Instruction::ReduceRow(_, a) => rename(a),
            Instruction::Binary(_, a, b) => [a, b].into_iter().for_each(rename),
            Instruction::Select(a, b, c) => [a, b, c].into_iter().for_each(rename),
            Instruction::Accumulator | Instruction::Constant(..) | Instruction::Load(_) | Instruction::Index { .. } => {
            }
        }
    }
    for Effect::Store(_, register) | Effect::ReduceColumns(_, _, register) | Effect::Raise(_, register) in
        &mut body.effects
    {
        rename(register);
    }
    each.guard.iter_mut().for_each(rename);
}
