use soklyn::prelude::*;

network! {
    struct Net(width: usize): [8] -> [1] {
        Dense(width),
        Dense(1),
    }
}

fn main() -> soklyn::Result<()> {
    let device = Device::cpu();
    Net::with(&device, 0, 16)?;
    Ok(())
}
