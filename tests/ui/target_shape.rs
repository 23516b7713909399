use soklyn::prelude::*;

network! {
    struct Net: [784] -> [10] {
        Dense(10),
    }
}

fn main() -> soklyn::Result<()> {
    let device = Device::cpu();
    let net = Net::new(&device, 0)?;
    let x = Batch::<8, D1<784>>::new(&device)?;
    let y = Batch::<8, D1<9>>::new(&device)?;
    let mut trainer = Trainer::new(&net, Mse, Adam(1e-3))?;
    trainer.step(&x, &y)?;
    Ok(())
}
