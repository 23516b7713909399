//! The parts of the kernels for matrix products and convolutions.

/// The macros and vector accesses that every part uses.
pub const RUNS: &str = include_str!("runs.h");

/// Locates the elements of a stack of matrix products.
pub const MATRIX: &str = include_str!("matrix.h");

/// Locates the elements of a convolution, as a product.
pub const CONVOLUTION: &str = include_str!("convolution.h");

/// Brings tiles of a factor into shared memory.
pub const STAGE: &str = include_str!("stage.h");

/// Multiplies tiles with fused multiply-adds.
pub const FMA: &str = include_str!("fma.h");

/// The instructions of sm_80.
pub const TENSOR_CORES: &str = include_str!("tensor_cores.cu");

/// Multiplies tiles on tensor cores.
pub const MMA: &str = include_str!("mma.cu");

/// The kernel for a GPU.
pub const TILED: &str = include_str!("tiled.h");

/// The kernel for a CPU.
pub const DIRECT: &str = include_str!("direct.h");

/// The kernel for a convolution with narrow groups.
pub const DEPTHWISE: &str = include_str!("depthwise.h");

/// The kernel that adds up partial sums.
pub const JOIN: &str = include_str!("join.h");
