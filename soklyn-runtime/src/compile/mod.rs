//! From a graph to a program. Each stage is one file, and [`compile`] calls them in order.

mod chain;
mod emit;
mod fuse;
mod layout;
mod memory;
mod rows;
mod schedule;
mod simplify;
mod storage;
mod task;

use crate::Result;
use crate::device::Device;
use crate::graph::Node;
use crate::program::Program;
use crate::scalar::Precision;

/// What a graph does not say about its program.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The format of the factors of products and convolutions.
    pub precision: Precision,
    /// Slots that seldom change, such as a predictor's weights. What depends on them alone is computed only
    /// when they have changed.
    pub constant_slots: Vec<usize>,
}

/// Compiles the `Store`s and `Assign`s among `nodes`, which name `words` words, for a device.
pub fn compile(nodes: &[Node], words: usize, device: &Device, options: &Options) -> Result<Program> {
    let backend = device.backend();
    let (nodes, row_rules) = simplify::simplify(nodes, words, options.precision, backend.has_tensor_cores());
    let mut plan = storage::Plan::new(&nodes, &options.constant_slots);
    task::untangle_reductions(&mut plan);
    let groups = fuse::fuse(&plan, task::tasks(&plan));
    let order = schedule::schedule(&groups);
    let products = if backend.has_tensor_cores() { options.precision } else { Precision::F32 };
    let mut program = Program { words, row_rules, ..emit::emit(&plan, &groups, &order, products) };
    chain::form_chains(&mut program, backend);
    schedule::join_independent_loops(&mut program.kernels);
    memory::place(&mut program);
    Ok(program)
}
