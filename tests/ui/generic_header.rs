use soklyn::prelude::*;

network! {
    struct Net<const H: usize>: [2 * H] -> [1] {
        Dense(1),
    }
}

fn main() -> soklyn::Result<()> {
    let device = Device::cpu();
    Net::<4>::new(&device, 0)?;
    Ok(())
}
