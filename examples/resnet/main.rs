//! Names what is in a photograph, with timm's published ResNet-18 (Apache-2.0), loaded as it is.
//!
//! ```text
//! curl -Lo resnet18.safetensors https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors
//! curl -Lo imagenet.json https://huggingface.co/google/vit-base-patch16-224/resolve/main/config.json
//! cargo run --release --features images --example resnet -- resnet18.safetensors imagenet.json PHOTO...
//! ```
//!
//! The second file is only read for the names of ImageNet's classes. A photograph is a PNG or JPEG file.

mod resnet18;

use image::imageops::FilterType;
use resnet18::ResNet18;
use soklyn::prelude::*;
use std::error::Error;
use std::process::ExitCode;

const SIDE: usize = 224;
/// The share of a photograph's shorter side that the network sees.
const CROP: f64 = 0.95;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match &arguments[..] {
        [weights, classes, photos @ ..] if !photos.is_empty() => classify(weights, classes, photos),
        _ => Err("usage: resnet WEIGHTS CLASSES PHOTO...; examples/resnet/main.rs says where to get them".into()),
    };
    outcome.inspect_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn classify(weights: &str, classes: &str, photos: &[String]) -> Result<(), Box<dyn Error>> {
    let device = Device::best()?;
    let net = ResNet18::<SIDE, 1000>::load(&device, weights)?;
    let names = class_names(classes).map_err(|error| format!("{classes}: {error}"))?;

    for photo in photos {
        let pixels = pixels(photo).map_err(|error| format!("{photo}: {error}"))?;
        let logits = net.forward(&Batch::<1, _>::from_slice(&device, &pixels)?)?.to_vec()?;

        let mut ranked: Vec<_> = logits.into_iter().zip(&names).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let odds = |logit: f32| (logit - ranked[0].0).exp();
        let total: f32 = ranked.iter().map(|&(logit, _)| odds(logit)).sum();
        println!("{photo}");
        for &(logit, name) in &ranked[..5] {
            println!("{:7.1}%  {name}", 100.0 * odds(logit) / total);
        }
    }
    Ok(())
}

fn class_names(path: &str) -> Result<Vec<String>, Box<dyn Error>> {
    let config: serde_json::Value = serde_json::from_slice(&std::fs::read(path)?)?;
    let name = |class: usize| config["id2label"][class.to_string()].as_str().map(str::to_owned);
    Ok((0..1000).map(name).collect::<Option<_>>().ok_or("its `id2label` does not name 1,000 classes")?)
}

/// The centre of a photograph as the network was trained to see it: `[3, SIDE, SIDE]`, normalised.
fn pixels(path: &str) -> image::ImageResult<Vec<f32>> {
    let photo = image::ImageReader::open(path)?.with_guessed_format()?.decode()?;
    let (width, height) = (photo.width(), photo.height());
    let kept = (f64::from(width.min(height)) * CROP).ceil() as u32;
    let centre = photo.crop_imm((width - kept) / 2, (height - kept) / 2, kept, kept);
    let rgb = centre.resize_exact(SIDE as u32, SIDE as u32, FilterType::CatmullRom).into_rgb32f();
    Ok((0..3).flat_map(|c| rgb.pixels().map(move |pixel| (pixel[c] - MEAN[c]) / DEVIATION[c])).collect())
}
