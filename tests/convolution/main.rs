//! Standalone convolution: against ONNX Runtime, against a scalar reference, and with bad input.

#[path = "../common/mod.rs"]
mod common;
mod errors;
mod exact;
mod onnx;
mod reuse;

use soklyn::convolution::{Filters, Layout, Signal, SignalElement};

/// Applies filters to NCHW values by way of a layout, and gives the output's shape and values in NCHW.
fn convolve<T: SignalElement>(
    filters: &mut Filters<T>,
    layout: Layout,
    shape @ [images, channels, height, width]: [usize; 4],
    values: &[T],
) -> soklyn::Result<([usize; 4], Vec<T>)> {
    if layout == Layout::Nchw {
        let output = filters.apply(&Signal::from_slice(filters.device(), layout, shape, values)?)?;
        return Ok((output.shape(), output.to_vec()?));
    }
    let values = transposed(values, channels, height * width);
    let output =
        filters.apply(&Signal::from_slice(filters.device(), layout, [images, height, width, channels], &values)?)?;
    assert_eq!(output.layout(), layout);
    let [images, height, width, channels] = output.shape();
    Ok(([images, channels, height, width], transposed(&output.to_vec()?, height * width, channels)))
}

/// Transposes each of a stack of matrices.
fn transposed<T: Copy>(values: &[T], rows: usize, cols: usize) -> Vec<T> {
    let matrices = values.chunks(rows * cols);
    matrices.flat_map(|matrix| (0..rows * cols).map(move |index| matrix[index % rows * cols + index / rows])).collect()
}
