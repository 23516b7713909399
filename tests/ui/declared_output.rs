use soklyn::prelude::*;

network! {
    struct Net: [784] -> [10] {
        Dense(64),
        Relu,
        Dense(12),
    }
}

fn main() -> soklyn::Result<()> {
    let device = Device::cpu();
    let net = Net::new(&device, 0)?;
    println!("{} {}", Net::PARAMS, net.summary());
    Ok(())
}
