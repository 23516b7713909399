//! The layers and `network!`, as a user meets them.

#[path = "../common/mod.rs"]
mod common;

mod batches;
mod composition;
mod pytorch;
mod sequences;
mod training;
