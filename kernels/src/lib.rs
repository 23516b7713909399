//! The CUDA and OpenCL kernel sources of Soklyn.
//!
//! A kernel is a template: the runtime replaces each `$NAME` with a shape or a fused expression, and puts a prelude
//! in front. Templates in `.h` files use only the C that CUDA and OpenCL 1.2 share; those in `.cu` files are CUDA's.

/// What precedes every CUDA kernel.
pub const CUDA_PRELUDE: &str = concat!(include_str!("prelude/cuda.h"), include_str!("prelude/scalar.h"));

/// What precedes every OpenCL kernel.
pub const OPENCL_PRELUDE: &str = concat!(include_str!("prelude/opencl.h"), include_str!("prelude/scalar.h"));
