//! Teaches timm's published ResNet-18 (Apache-2.0) new classes: a new head, on a frozen backbone.
//!
//! ```text
//! curl -Lo resnet18.safetensors https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors
//! cargo run --release --example finetune -- resnet18.safetensors [FASHION_MNIST_FOLDER]
//! ```
//!
//! It learns Fashion-MNIST's ten classes from 1,200 pictures, and writes `finetuned.safetensors`. The default folder
//! is where Debian's `dataset-fashion-mnist` puts the files. For your own photographs, replace `Enlarged` with
//! `Pairs::image_folder(folder, [3, SIDE, SIDE])?.normalized(&MEAN, &DEVIATION)?`, of the feature `images`.

#[path = "resnet/resnet18.rs"]
mod resnet18;

use resnet18::ResNet18;
use soklyn::prelude::*;
use soklyn::{Error, ErrorKind, Result};

const ZOOM: usize = 4;
const SIDE: usize = 28 * ZOOM;
const CLASSES: usize = 10;
const EPOCHS: usize = 3;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let usage = "usage: finetune WEIGHTS [FOLDER]; examples/finetune.rs says where to get them";
    let weights = arguments.next().ok_or(Error::new(ErrorKind::Invalid, usage))?;
    let (train, test) = Pairs::mnist(arguments.next().unwrap_or("/usr/share/datasets/fashion-mnist".into()))?;

    let device = Device::best()?;
    let net = ResNet18::<SIDE, CLASSES>::new(&device, 1)?;
    let backbone = net.params().except("fc")?;
    backbone.load(weights)?;

    let mut train = Loader::<16, _, _>::shuffled(&device, Enlarged { small: train, len: 1200 }, 1)?;
    let mut test = Loader::in_order(&device, Enlarged { small: test, len: 1000 })?;

    // Frozen layers cost no gradients, and their batch norms keep ImageNet's statistics.
    let schedule = Schedule::one_cycle(EPOCHS * train.batches());
    let mut trainer = Trainer::builder(&net, CrossEntropy, Adam(0.03)).freeze(&backbone).schedule(schedule).build()?;
    trainer.fit(&mut train, EPOCHS).run()?;
    net.save("finetuned.safetensors")?;

    println!("test accuracy {:.3}", trainer.score(&mut test)?.get(Metric::Accuracy)?);
    Ok(())
}

/// The first `len` of some small grey pictures, as the large colour ones that the backbone knows.
struct Enlarged {
    small: Pairs,
    len: usize,
}

impl Dataset for Enlarged {
    type Input = f32;
    type Target = u32;

    fn len(&self) -> usize {
        self.len.min(self.small.len())
    }

    fn input_shape(&self) -> &[usize] {
        &[3, SIDE, SIDE]
    }

    fn target_shape(&self) -> &[usize] {
        &[]
    }

    fn read(&self, index: usize, input: &mut [f32], class: &mut [u32]) -> Result<()> {
        let mut grey = [0.0; 28 * 28];
        self.small.read(index, &mut grey, class)?;
        for (at, value) in input.iter_mut().enumerate() {
            let (channel, row, column) = (at / (SIDE * SIDE), at / SIDE % SIDE, at % SIDE);
            *value = (grey[row / ZOOM * 28 + column / ZOOM] - MEAN[channel]) / DEVIATION[channel];
        }
        Ok(())
    }
}
