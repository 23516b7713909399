//! Matrix products, and convolutions as products whose factors are located rather than stored.

mod direct;
pub(super) mod multiplier;
pub(super) mod problem;
mod results;
pub(super) mod stage;
mod tile;
pub(super) mod tiled;

pub(super) use tile::RESERVED_SHARED_BYTES;

use super::{Launch, Target};
use crate::Result;
use crate::program::{Convolution, Product, Storage};
use problem::Problem;
use tile::{Tile, TileRequest};

/// Groups with fewer columns than this would leave most of any tile empty.
const NARROWEST_TILED_GROUP: usize = 8;

/// The launches of a product.
pub fn plan(product: &Product, tensors: &[Storage], target: &Target) -> Result<Vec<Launch>> {
    Ok(launches(&Problem::of_product(product), tensors, target, TileRequest::from_environment()?))
}

/// The launches of a convolution.
pub fn plan_convolution(convolution: &Convolution, tensors: &[Storage], target: &Target) -> Result<Vec<Launch>> {
    let request = TileRequest::from_environment()?;
    let problem = Problem::of_convolution(convolution);
    if convolution.groups > 1 && problem.cols < NARROWEST_TILED_GROUP {
        return Ok(direct::depthwise(&problem, convolution, tensors, target));
    }
    Ok(launches(&problem, tensors, target, request))
}

fn launches(problem: &Problem, tensors: &[Storage], target: &Target, request: Option<TileRequest>) -> Vec<Launch> {
    let requested = request.and_then(|request| Tile::requested(problem, target, request));
    match requested.or_else(|| Tile::best(problem, target).filter(|_| !target.is_cpu)) {
        Some(tile) => tiled::launches(problem, &tile, tensors, target),
        None => vec![direct::product(problem, tensors, target)],
    }
}

/// The C text of a `uint`.
pub(super) fn uint(value: usize) -> String {
    format!("{value}u")
}

/// The largest power of two, up to `most`, that divides all the numbers.
pub(super) fn alignment(most: usize, numbers: impl IntoIterator<Item = usize>) -> usize {
    1 << numbers.into_iter().fold(most, |all, number| all | number).trailing_zeros()
}
