//! Times one convolution in Soklyn and in the `ocl-convolution` crate, on a machine with one OpenCL device.
//!
//! ```sh
//! cargo run --release --manifest-path benches/ocl-convolution/Cargo.toml
//! ```
//!
//! Both keep their filters and buffers on the device. A call sends the signal, convolves, and fetches the result.

use ndarray::Array4;
use ocl_convolution::{FeatureMap, FeatureMapShape, Params};
use soklyn::Device;
use soklyn::convolution::{Convolution, Layout, Signal};
use std::error::Error;
use std::time::Instant;

const SIDE: usize = 56;
const CHANNELS: usize = 64;
const ROUNDS: usize = 15;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn waves(shape: [usize; 4], frequency: f32) -> Array4<f32> {
    let mut phase = 0.0f32;
    Array4::from_shape_simple_fn(shape, || {
        phase = (phase + frequency) % 1000.0;
        phase.sin()
    })
}

fn milliseconds(call: impl FnOnce() -> Result<Vec<f32>>) -> Result<f64> {
    let start = Instant::now();
    call()?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn main() -> Result<()> {
    let shape = [1, SIDE, SIDE, CHANNELS];
    let (signal, weights) = (waves(shape, 0.37), waves([CHANNELS, 3, 3, CHANNELS], 1.13));

    let pinned = FeatureMapShape { batch_size: 1, width: SIDE as u32, height: SIDE as u32, channels: CHANNELS as u32 };
    let padded = Params { pads: [1; 4], ..Params::default() };
    let peer = ocl_convolution::Convolution::f32(3)?.build(padded)?.with_filters(&weights)?.pin(pinned)?;
    let theirs = || -> Result<_> { Ok(peer.compute(FeatureMap::nhwc(&signal))?.into_raw_vec_and_offset().0) };

    let device = Device::opencl(0)?;
    let channels_first: Vec<f32> = weights.view().permuted_axes([0, 3, 1, 2]).iter().copied().collect();
    let mut filters =
        Convolution::new([CHANNELS, CHANNELS, 3, 3]).padding(1).filters(&device, &channels_first, None)?;
    let values: Vec<f32> = signal.iter().copied().collect();
    let mut input = Signal::zeros(&device, Layout::Nhwc, shape)?;
    let mut output = Signal::zeros(&device, Layout::Nhwc, shape)?;
    let mut ours = || -> Result<_> {
        input.write(&values)?;
        filters.apply_into(&input, &mut output)?;
        Ok(output.to_vec()?)
    };

    let (our_result, their_result) = (ours()?, theirs()?);
    let close = |(a, b): (&f32, &f32)| (a - b).abs() <= 1e-3 * (1.0 + b.abs());
    if our_result.len() != their_result.len() || !our_result.iter().zip(&their_result).all(close) {
        return Err("the two results differ".into());
    }
    // They take turns, so that a noisy machine affects both alike.
    let (mut our_times, mut their_times) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        our_times.push(milliseconds(&mut ours)?);
        their_times.push(milliseconds(theirs)?);
    }
    let (our_time, their_time) = (median(our_times), median(their_times));
    println!("{device}: 3x3, {CHANNELS} channels, {SIDE}x{SIDE}; the median of {ROUNDS} calls");
    println!("soklyn {our_time:.2} ms, ocl-convolution {their_time:.2} ms: {:.1} times as fast", their_time / our_time);
    Ok(())
}
