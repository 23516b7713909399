use soklyn::prelude::*;

network! {
    struct Net: [784] -> [10] {
        Dense(10),
    }
}

fn main() -> soklyn::Result<()> {
    let device = Device::cpu();
    let net = Net::new(&device, 0)?;
    let x = Batch::<8, D1<783>>::new(&device)?;
    net.forward(&x)?;
    Ok(())
}
