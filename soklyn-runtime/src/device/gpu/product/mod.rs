//! Matrix products and convolutions.

use super::{Launch, Target};
use crate::program::{Convolution, Product, Storage};
use crate::{Error, Result};

/// The launches of a product.
pub fn plan(_product: &Product, _tensors: &[Storage], _target: &Target) -> Result<Vec<Launch>> {
    Err(Error::invalid("no GPU kernel for a product"))
}

/// The launches of a convolution.
pub fn plan_convolution(_convolution: &Convolution, _tensors: &[Storage], _target: &Target) -> Result<Vec<Launch>> {
    Err(Error::invalid("no GPU kernel for a convolution"))
}
