use soklyn::prelude::*;

network! {
    struct Net: [784] -> [10] {
        Dense(64) Relu,
        Dense(10),
    }
}

fn main() -> soklyn::Result<()> {
    let device = Device::cpu();
    let net = Net::new(&device, 0)?;
    let x = Batch::<8, D1<784>>::new(&device)?;
    let _: Batch<8, D1<10>> = net.forward(&x)?;
    const _: () = assert!(Net::PARAMS == 50_890);
    Ok(())
}
