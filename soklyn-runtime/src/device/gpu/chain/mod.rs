//! Chains.

use super::{Launch, Target};
use crate::program::{Chain, Storage};
use crate::{Error, Result};

/// Whether a chain fits the target.
pub fn accepts(_chain: &Chain, _tensors: &[Storage], _target: &Target) -> bool {
    false
}

/// The launches of a chain that [`accepts`] took.
pub fn plan(_chain: &Chain, _tensors: &[Storage], _target: &Target) -> Result<Vec<Launch>> {
    Err(Error::invalid("no GPU kernel for a chain"))
}
