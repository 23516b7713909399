//! The opencl device.

use super::backend::Backend;
use crate::{Error, ErrorKind, Result};
use std::sync::Arc;

/// The device with this number. Every call for one number gives the same backend.
pub fn open(number: usize) -> Result<Arc<dyn Backend>> {
    Err(Error::new(ErrorKind::Unavailable, format!("opencl:{number} is not supported")))
}

/// How many GPUs there are, usable or not; 0 if there is no driver.
pub fn gpu_count() -> usize {
    0
}

/// How many devices there are, GPUs or not.
pub fn device_count() -> usize {
    0
}
