//! From a graph to a program: simplify, fuse, order the kernels, and plan the memory.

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
pub fn compile(_nodes: &[Node], words: usize, _device: &Device, _options: &Options) -> Result<Program> {
    Ok(Program { words, ..Program::default() })
}
