//! Lists the devices, says why a kind of device is unavailable, and checks each one against the CPU.
//!
//! ```sh
//! cargo run --release --example doctor            # every device
//! cargo run --release --example doctor -- cuda    # those whose names start so
//! ```
//!
//! It fails if a device opens but gives wrong results.

use soklyn::prelude::*;
use std::process::ExitCode;
use std::time::Instant;

network! {
    /// One of each kind of kernel: convolutions, column sums, pooling, products, row kernels and an update.
    struct Probe: [3, 8, 8] -> [5] {
        Conv2d(8, 3).padding(1).bias(false), BatchNorm, Tanh, AvgPool2d(2), Flatten,
        Dense(32), LayerNorm, Silu, Dropout(0.1), Dense(5),
    }
}

const ROWS: usize = 16;

/// The losses of three steps, then the predictions.
fn exercise(device: &Device, precision: Precision) -> soklyn::Result<Vec<f32>> {
    let pixels: Vec<f32> = (0..ROWS * 3 * 8 * 8).map(|index| (0.01 * (index * index % 997) as f32).sin()).collect();
    let labels: Vec<u32> = (0..ROWS as u32).map(|row| row % 5).collect();
    let x = Batch::<ROWS, D3<3, 8, 8>>::from_slice(device, &pixels)?;
    let y = Batch::<ROWS, D0, u32>::from_slice(device, &labels)?;

    let net = Probe::new(device, 7)?;
    let mut trainer = Trainer::builder(&net, CrossEntropy, Sgd(0.05).momentum(0.9)).precision(precision).build()?;
    let mut results = Vec::new();
    for _ in 0..3 {
        trainer.step(&x, &y)?;
        results.push(trainer.loss()?);
    }
    results.extend(net.forward(&x)?.to_vec()?);
    Ok(results)
}

/// Prints how far a device's results are from the CPU's, and says whether that is close enough.
fn agrees(device: &Device, precision: Precision, tolerance: f32) -> soklyn::Result<bool> {
    let (expected, start) = (exercise(&Device::cpu(), precision)?, Instant::now());
    let results = exercise(device, precision)?;
    // In this order a NaN, which `abs` makes positive, is the largest.
    let difference = results.iter().zip(&expected).map(|(a, b)| (a - b).abs()).max_by(f32::total_cmp);
    let (difference, seconds) = (difference.unwrap_or(f32::NAN), start.elapsed().as_secs_f32());
    let agrees = difference <= tolerance;
    let verdict = if agrees { "ok" } else { "WRONG" };
    println!("    {precision:?}: {verdict}, {difference:.1e} from the CPU's results, in {seconds:.1} s");
    Ok(agrees)
}

fn is_healthy(device: &Device) -> soklyn::Result<bool> {
    let (free, total) = device.memory()?;
    println!("{device}: {:.1} of {:.1} GB free", free as f64 / 1e9, total as f64 / 1e9);
    if *device == Device::cpu() {
        return Ok(true);
    }
    // On CUDA, reduced precision runs on other kernels.
    let has_reduced = device.name().starts_with("cuda");
    Ok(agrees(device, Precision::F32, 1e-3)? & (!has_reduced || agrees(device, Precision::Bf16, 3e-2)?))
}

fn main() -> ExitCode {
    let mut all_healthy = true;
    let wanted = std::env::args_os().nth(1).unwrap_or_default().to_string_lossy().into_owned();
    for device in Device::all().into_iter().filter(|device| device.name().starts_with(&wanted)) {
        all_healthy &= is_healthy(&device).inspect_err(|error| println!("    FAILED: {error}")).unwrap_or(false);
    }
    for error in [Device::cuda(0), Device::opencl(0)].into_iter().filter_map(Result::err) {
        println!("{error}");
    }
    match Device::best() {
        Ok(device) => println!("Device::best() chooses {device}"),
        Err(error) => {
            println!("Device::best() fails: {error}");
            all_healthy = false;
        }
    }
    if all_healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
