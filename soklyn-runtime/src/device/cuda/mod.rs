//! The cuda device.

use super::backend::Backend;
use crate::{Error, ErrorKind, Result};
use std::sync::Arc;

/// The device with this number. Every call for one number gives the same backend.
pub fn open(number: usize) -> Result<Arc<dyn Backend>> {
    Err(Error::new(ErrorKind::Unavailable, format!("cuda:{number} is not supported")))
}

/// How many GPUs there are, usable or not; 0 if there is no driver.
pub fn gpu_count() -> usize {
    0
}
