//! `Tensor`, `Optimizer` and `Step`, as a user writes them.

mod autograd;
#[path = "../common/mod.rs"]
mod common;
mod expressions;
mod memory;
mod steps;
mod values;
