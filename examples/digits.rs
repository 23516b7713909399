//! Trains a small network to read handwritten digits, on the best device.
//!
//! ```text
//! cargo run --release --example digits
//! ```
//!
//! The data is embedded: 1,797 pictures of 8x8 pixels from "Optical Recognition of Handwritten Digits", by E. Alpaydin
//! and C. Kaynak (1998), in the UCI Machine Learning Repository, under CC BY 4.0.

use soklyn::prelude::*;

/// Each line has 64 pixels from 0 to 16, then the digit.
const DIGITS: &str = include_str!("data/digits.csv");
const EPOCHS: usize = 30;

network! {
    struct Reader: [64] -> [10] {
        Dense(128), LayerNorm, Relu, Dropout(0.2),
        Dense(64), Relu,
        Dense(10),
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (mut pixels, mut digits) = (Vec::new(), Vec::new());
    for line in DIGITS.lines() {
        let numbers = line.split(',').map(str::parse).collect::<Result<Vec<u32>, _>>()?;
        pixels.extend(numbers[..64].iter().map(|&pixel| pixel as f32 / 16.0));
        digits.push(numbers[64]);
    }
    let rows = digits.len();
    let (train, test) = Pairs::new(Array::new(&[rows, 64], pixels)?, Array::new(&[rows], digits)?)?.split(0.2, 0)?;

    let device = Device::best()?;
    let net = Reader::new(&device, 0)?;
    println!("{}\ntraining on {device}", net.summary());

    let (mut train, mut test) = (Loader::shuffled(&device, train, 0)?, Loader::in_order(&device, test)?);
    let schedule = Schedule::cosine(EPOCHS * train.batches());
    let mut trainer = Trainer::<64, _, _>::builder(&net, CrossEntropy, AdamW(5e-3)).schedule(schedule).build()?;
    trainer.fit(&mut train, EPOCHS).run()?;

    println!("test accuracy {:.3}", trainer.score(&mut test)?.get(Metric::Accuracy)?);
    Ok(())
}
