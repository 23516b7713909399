//! Soklyn's half of `check.py`: loads a published ResNet-18, predicts, and saves it again.

#[path = "../../examples/resnet/resnet18.rs"]
mod resnet18;

use soklyn::prelude::*;

fn main() -> soklyn::Result<()> {
    let [_, weights, folder] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err(soklyn::Error::new(soklyn::ErrorKind::Invalid, "run this through tests/resnet18/check.py"));
    };
    let folder = std::path::Path::new(folder);
    let net = resnet18::ResNet18::<224, 1000>::load(&Device::best()?, weights)?;
    let pixels: Vec<f32> = bytemuck::pod_collect_to_vec(&std::fs::read(folder.join("pixels"))?);
    let logits = net.forward(&Batch::<2, _>::from_slice(net.device(), &pixels)?)?.to_vec()?;
    std::fs::write(folder.join("logits"), bytemuck::cast_slice(&logits))?;
    net.save(folder.join("saved.safetensors"))
}
