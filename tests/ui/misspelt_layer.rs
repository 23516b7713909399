use soklyn::prelude::*;

network! {
    struct Net: [784] -> [10] {
        Dens(10),
    }
}

fn main() -> soklyn::Result<()> {
    let device = Device::cpu();
    let net = Net::new(&device, 0)?;
    println!("{}", net.summary());
    Ok(())
}
