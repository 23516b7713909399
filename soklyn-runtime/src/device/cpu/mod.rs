//! The CPU device.

use super::backend::Backend;
use std::sync::Arc;

/// The process's one CPU device.
pub fn open() -> Arc<dyn Backend> {
    panic!("the CPU device is not built yet")
}
