//! The simulator's tests. They reach it as any client does: through cudarc, NVRTC and the loader path.

mod harness;
mod kernels;
