//! Finds runs of kernels that treat each sample alone, and offers them to the device as chains.

use crate::device::backend::Backend;
use crate::program::{
    Access, Body, Chain, Effect, Extent, Instruction, Kernel, Matrix, Place, Program, Storage, TensorId,
};
use std::collections::HashSet;

pub fn form_chains(program: &mut Program, backend: &dyn Backend) {
    let mut uses = vec![0usize; program.tensors.len()];
    program.kernels.iter().flat_map(touched).for_each(|tensor| uses[tensor] += 1);

    let mut kernels = Vec::new();
    let mut run = Run::default();
    for kernel in std::mem::take(&mut program.kernels) {
        if !run.admits(&kernel, &program.tensors) {
            // A kernel that owes the run nothing, such as one that prepares a scalar, can go before it.
            let is_bound = |tensor: &TensorId| matches!(program.tensors[*tensor].place, Place::Bound(_));
            let waits = kernel.reads().iter().any(|tensor| run.tiled.contains(tensor) || run.summed.contains(tensor));
            if waits || kernel.writes().iter().any(is_bound) {
                std::mem::take(&mut run).finish(&mut kernels, &mut program.tensors, &uses, backend);
            }
            if !run.admits(&kernel, &program.tensors) {
                kernels.push(kernel);
                continue;
            }
        }
        run.push(kernel);
    }
    run.finish(&mut kernels, &mut program.tensors, &uses, backend);
    program.kernels = kernels;
}

fn touched(kernel: &Kernel) -> Vec<TensorId> {
    [kernel.reads(), kernel.writes()].concat()
}

/// The rows of a kernel that can be a step, and whether it sums over them.
fn rows_of(kernel: &Kernel) -> Option<(Extent, bool)> {
    let (rows, sums) = match kernel {
        Kernel::Loops(loops) => match &loops[..] {
            [only] if only.segment.is_none() && only.guard.is_none() => (only.rows, false),
            _ => return None,
        },
        Kernel::Product(product) if product.k.live.is_some() => (product.k, true),
        Kernel::Product(product) => (product.m, false),
        _ => return None,
    };
    rows.live.map(|_| (rows, sums))
}

#[derive(Default)]
struct Run {
    steps: Vec<Kernel>,
    rows: Option<Extent>,
    /// Tensors written a row at a time.
    tiled: HashSet<TensorId>,
    /// Tensors that are complete only after the last row.
    summed: HashSet<TensorId>,
}

impl Run {
    fn admits(&self, kernel: &Kernel, tensors: &[Storage]) -> bool {
        let Some((rows, sums)) = rows_of(kernel).filter(|&(rows, _)| self.rows.is_none_or(|own| own == rows)) else {
            return false;
        };
        let stays_in_row = |tensor: TensorId, row_stride: Option<usize>, last_col: usize| {
            row_stride.is_some_and(|width| width * rows.capacity == tensors[tensor].len && last_col < width)
        };
        let is_row_wise =
            |access: &Access| stays_in_row(access.tensor, access.rows.linear(), access.offset + access.cols.reach());
        let factor_fits = |matrix: &Matrix, row_stride: usize, col_stride: usize, cols: usize| {
            !self.tiled.contains(&matrix.tensor)
                || stays_in_row(matrix.tensor, Some(row_stride), matrix.offset + (cols - 1) * col_stride)
        };
        let body_fits = |body: &Body| {
            let reads = body.instructions.iter().all(|instruction| match instruction {
                Instruction::Load(access) if !sums => !self.tiled.contains(&access.tensor) || is_row_wise(access),
                other => other.access().is_none_or(|access| !self.tiled.contains(&access.tensor)),
            });
            let is_scattered = |effect: &Effect| matches!(effect, Effect::Store(access, _) if !is_row_wise(access));
            reads && (sums || !body.effects.iter().any(is_scattered))
        };
        let factors_fit = match kernel {
            Kernel::Product(p) if sums => {
                factor_fits(&p.a, p.a.col_stride, p.a.row_stride, p.m.capacity)
                    && factor_fits(&p.b, p.b.row_stride, p.b.col_stride, p.n)
            }
            Kernel::Product(p) => {
                factor_fits(&p.a, p.a.row_stride, p.a.col_stride, p.k.capacity) && !self.tiled.contains(&p.b.tensor)
            }
            _ => true,
        };
        factors_fit
            && kernel.bodies().into_iter().all(body_fits)
            && !kernel.reads().iter().any(|tensor| self.summed.contains(tensor))
    }

    fn push(&mut self, kernel: Kernel) {
        let Some((rows, sums)) = rows_of(&kernel) else { return };
        for effect in kernel.bodies().into_iter().flat_map(|body| &body.effects) {
            let is_tiled = !sums && matches!(effect, Effect::Store(..));
            if is_tiled { &mut self.tiled } else { &mut self.summed }.insert(effect.tensor());
        }
        self.rows = Some(rows);
        self.steps.push(kernel);
    }

    fn finish(self, kernels: &mut Vec<Kernel>, tensors: &mut [Storage], uses: &[usize], backend: &dyn Backend) {
        let (Some(rows), 2..) = (self.rows, self.steps.len()) else { return kernels.extend(self.steps) };
        let mut inside: Vec<_> =
            self.steps.iter().flat_map(touched).filter(|tensor| self.tiled.contains(tensor)).collect();
        inside.sort_unstable();
        let locals: Vec<_> = (inside.chunk_by(|a, b| a == b))
            .filter(|same| same.len() == uses[same[0]] && matches!(tensors[same[0]].place, Place::Arena(_)))
            .map(|same| same[0])
            .collect();
        locals.iter().for_each(|&local| tensors[local].place = Place::Local);
        let chain = Chain { rows, steps: self.steps };
        if backend.accepts_chain(&chain, tensors) {
            kernels.push(Kernel::Chain(chain));
        } else {
            locals.iter().for_each(|&local| tensors[local].place = Place::Arena(0));
            kernels.extend(chain.steps);
        }
    }
}
