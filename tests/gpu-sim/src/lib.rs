//! A stand-in for the CUDA driver that interprets PTX and is stricter than hardware.
//!
//! `README.md` describes its use. A module goes through `ptx` (text to syntax) and `decode` (syntax to a
//! `kernel::Kernel`); `machine` runs a launch; `driver` holds the C entry points, streams and graphs.

mod config;
mod counters;
mod decode;
mod driver;
mod error;
mod kernel;
mod lanes;
mod machine;
mod memory;
mod ptx;
mod random;
mod rounding;
