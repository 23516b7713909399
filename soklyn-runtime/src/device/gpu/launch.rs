//! One start of one compiled function.

use crate::program::TensorId;

/// A function's source, and how to start it. Launches with equal sources share one compilation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    /// The function's name.
    pub entry: &'static str,
    /// The source, without the dialect's prelude.
    pub source: String,
    /// What each of its pointers names.
    pub arguments: Vec<Argument>,
    /// The number of blocks along each axis. The second and third are at most 65,535.
    pub grid: [usize; 3],
    /// The number of threads in a block.
    pub threads: usize,
    /// The size of CUDA's `extern __shared__` array.
    pub dynamic_shared_bytes: usize,
}

/// The memory that a pointer names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Argument {
    /// A tensor, from an element to its end.
    Tensor {
        /// The tensor.
        tensor: TensorId,
        /// The first element.
        offset: usize,
    },
    /// One of the host's words.
    Word(usize),
    /// Memory that lasts through the launches of one kernel. It starts with any contents.
    Scratch {
        /// Its first byte, a multiple of 16. Every kernel counts from 0.
        offset: usize,
        /// Its size.
        bytes: usize,
    },
    /// `u32` counters that are zero before the launch, and that it leaves zero.
    Counters {
        /// The first of them. Every launch counts from 0.
        first: usize,
        /// How many.
        count: usize,
    },
}
