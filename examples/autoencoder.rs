//! Trains a small U-Net to take the noise out of Fashion-MNIST's pictures.
//!
//! ```text
//! cargo run --release --features images --example autoencoder -- [FASHION_MNIST_FOLDER]
//! ```
//!
//! It writes `autoencoder.png`: noisy test pictures, below them what the network makes of them, then the originals.
//! The default folder is where Debian's `dataset-fashion-mnist` puts the files.

use image::GrayImage;
use soklyn::prelude::*;
use soklyn::{Error, ErrorKind, Result};

const SIDE: usize = 28;
const PIXELS: usize = SIDE * SIDE;
/// The deviation of the noise. Pixels go from 0 to 1.
const NOISE: f32 = 0.35;
const PICTURE: &str = "autoencoder.png";

network! {
    block Convolve(out: usize) {
        Conv2d(out, 3).padding(1).bias(false), BatchNorm, Relu,
    }

    /// Doubles the size of an image, and joins it with one from the way down.
    block Up(skip: Value) {
        ConvTranspose2d(skip.dim(0), 2).stride(2), Concat(skip), Convolve(skip.dim(0)),
    }

    struct UNet: [1, SIDE, SIDE] -> [1, SIDE, SIDE] {
        down1: Convolve(16), as fine,
        MaxPool2d(2), down2: Convolve(32), as coarse,
        MaxPool2d(2), middle: Convolve(48),
        up2: Up(coarse),
        up1: Up(fine),
        head: Conv2d(1, 1), Sigmoid,
    }
}

fn main() -> Result<()> {
    let folder = std::env::args().nth(1).unwrap_or("/usr/share/datasets/fashion-mnist".into());
    let (train, test) = Pairs::mnist(folder)?;
    let device = Device::best()?;
    let net = UNet::new(&device, 1)?;
    println!("training {} parameters on {device}", UNet::PARAMS);

    let mut trainer = Trainer::new(&net, Mse, Adam(5e-3))?;
    let (_, quarter) = Noisy(train).split(0.25, 1)?;
    trainer.fit(&mut Loader::<32, _, _>::shuffled(&device, quarter, 1)?, 1).run()?;

    let [mut noisy, mut denoised, mut clean] = [const { Vec::new() }; 3];
    Loader::<100, _, Sample<D3<1, SIDE, SIDE>>>::in_order(&device, Noisy(test))?.for_each(0, |x, y| {
        noisy.extend(x.to_vec()?);
        denoised.extend(net.forward(x)?.to_vec()?);
        clean.extend(y.to_vec()?);
        Ok(())
    })?;
    draw([&noisy, &denoised, &clean])
        .save(PICTURE)
        .map_err(|e| Error::new(ErrorKind::File, format!("{PICTURE}: {e}")))?;
    println!("wrote {PICTURE}");
    println!("test PSNR {:.1} dB, from {:.1} dB with the noise", psnr(&denoised, &clean), psnr(&noisy, &clean));
    Ok(())
}

/// The peak signal-to-noise ratio.
fn psnr(pictures: &[f32], originals: &[f32]) -> f64 {
    let squares: f64 = pictures.iter().zip(originals).map(|(a, b)| f64::from(a - b).powi(2)).sum();
    -10.0 * (squares / originals.len() as f64).log10()
}

/// The first pictures of each set side by side, one set a row.
fn draw(sets: [&[f32]; 3]) -> GrayImage {
    const ZOOM: usize = 3;
    let shown = (sets[0].len() / PIXELS).min(12);
    GrayImage::from_fn((shown * SIDE * ZOOM) as u32, (sets.len() * SIDE * ZOOM) as u32, |x, y| {
        let (x, y) = (x as usize / ZOOM, y as usize / ZOOM);
        [(255.0 * sets[y / SIDE][x / SIDE * PIXELS + y % SIDE * SIDE + x % SIDE]) as u8].into()
    })
}

/// Each picture with noise as the input, and without it as the target.
struct Noisy(Pairs);

impl Dataset for Noisy {
    type Input = f32;
    type Target = f32;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn input_shape(&self) -> &[usize] {
        &[1, SIDE, SIDE]
    }

    fn target_shape(&self) -> &[usize] {
        &[1, SIDE, SIDE]
    }

    fn read(&self, index: usize, noisy: &mut [f32], clean: &mut [f32]) -> Result<()> {
        self.0.read(index, clean, &mut [0])?;
        // A linear congruential generator, seeded by the picture, so that every read gives the same noise.
        let mut state = (index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mut uniform = || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 40) as f32 / (1 << 23) as f32 - 1.0
        };
        // The sum of three numbers in [-1, 1) is nearly normal, with a deviation of 1.
        for (noisy, clean) in noisy.iter_mut().zip(clean) {
            *noisy = *clean + NOISE * (uniform() + uniform() + uniform());
        }
        Ok(())
    }
}
