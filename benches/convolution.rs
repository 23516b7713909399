//! Times standalone convolutions in `f32` and in 8 bits, on the device that `SOKLYN_DEVICE` names or the best one.

use soklyn::convolution::{Convolution, Filters, Layout, Quantization, Signal, SignalElement};
use soklyn::{Device, Result};
use soklyn_runtime::scalar::hash;
use std::time::{Duration, Instant};

const ROUNDS: usize = 41;
const ROUND_TIME: Duration = Duration::from_millis(5);

/// Each has a name, the side of its one image, the shape of its filters, its stride and its groups.
const LAYERS: [(&str, usize, [usize; 4], usize, usize); 6] = [
    ("3x3, 64 channels, 56x56", 56, [64, 64, 3, 3], 1, 1),
    ("3x3, 256 channels, 14x14", 14, [256, 256, 3, 3], 1, 1),
    ("3x3 stride 2, 64 to 128 channels, 56x56", 56, [128, 64, 3, 3], 2, 1),
    ("1x1, 256 to 64 channels, 56x56", 56, [64, 256, 1, 1], 1, 1),
    ("7x7 stride 2, 3 to 64 channels, 224x224", 224, [64, 3, 7, 7], 2, 1),
    ("3x3 depthwise, 128 channels, 56x56", 56, [128, 1, 3, 3], 1, 128),
];

/// Bytes with the bell-shaped spread of trained weights.
fn bytes(shape: [usize; 4], seed: u32) -> Vec<i8> {
    let mean = |bits: u32| (bits.to_ne_bytes().map(|byte| i32::from(byte as i8)).iter().sum::<i32>() / 4) as i8;
    (0..shape.iter().product::<usize>() as u32).map(|index| mean(hash(seed, index))).collect()
}

fn floats(bytes: &[i8]) -> Vec<f32> {
    bytes.iter().map(|&byte| f32::from(byte) / 128.0).collect()
}

/// A function that times one round, in microseconds a call. Everything stays on the device.
fn timer<T: SignalElement>(mut filters: Filters<T>, signal: Signal<T>) -> Result<impl FnMut() -> Result<f64>> {
    let mut output = filters.apply(&signal)?;
    Ok(move || {
        let (start, mut calls) = (Instant::now(), 0);
        while start.elapsed() < ROUND_TIME {
            filters.apply_into(&signal, &mut output)?;
            filters.device().synchronize()?;
            calls += 1;
        }
        Ok(start.elapsed().as_secs_f64() * 1e6 / f64::from(calls))
    })
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn main() -> Result<()> {
    let device = Device::best()?;
    println!("{device}\n\n| Convolution | Layout | f32, µs | 8-bit, µs | Speed-up |\n|---|---|---:|---:|---:|");
    for (number, (name, side, shape, stride, groups)) in LAYERS.into_iter().enumerate() {
        let convolution = Convolution::new(shape).stride(stride).padding(shape[2] / 2).groups(groups);
        let channels = shape[1] * groups;
        let layouts = [(Layout::Nhwc, [1, side, side, channels]), (Layout::Nchw, [1, channels, side, side])];
        for (layout, signal_shape) in layouts.into_iter().take(if number == 0 { 2 } else { 1 }) {
            let (weights, values) = (bytes(shape, 1), bytes(signal_shape, 2));
            let quantization = Quantization::new().signal(0.02, -5).filters(&vec![0.01; shape[0]], &[0]).output(0.3, 3);
            let mut float = timer(
                convolution.filters(&device, &floats(&weights), Some(&vec![0.1; shape[0]]))?,
                Signal::from_slice(&device, layout, signal_shape, &floats(&values))?,
            )?;
            let mut quantized = timer(
                convolution.quantized_filters(&device, &weights, Some(&vec![500; shape[0]]), &quantization)?,
                Signal::from_slice(&device, layout, signal_shape, &values)?,
            )?;
            // The two alternate, so that a busy moment slows both.
            let rounds = (0..ROUNDS).map(|_| Ok((float()?, quantized()?)));
            let (float, quantized) = rounds.collect::<Result<(Vec<_>, Vec<_>)>>()?;
            let (float, quantized) = (median(float), median(quantized));
            println!("| {name} | {layout} | {float:.0} | {quantized:.0} | {:.2}× |", float / quantized);
        }
    }
    Ok(())
}
