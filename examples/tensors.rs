//! A short tour of `Tensor`, which ends by fitting a curve and drawing it in `tensors.svg`.
//!
//! ```text
//! cargo run --release --example tensors
//! ```

#[path = "support/chart.rs"]
mod chart;

use soklyn::prelude::*;

fn main() -> soklyn::Result<()> {
    let device = Device::best()?;

    // Shapes are known at run time, and broadcast as NumPy's do. Views copy nothing.
    let table = Tensor::arange(&device, 6).reshape(&[2, 3]);
    println!("{:.1}\n", &table * 10.0 + Tensor::from_slice(&device, &[3], &[0.1, 0.2, 0.3])?);
    println!("{:.0}\n", table.matmul(&table.transpose(0, 1)));
    table.iter_axis(0).for_each(|row| println!("softmax {:.3}", row.softmax(0)));

    // A mistake travels with the value until something reads it.
    if let Err(error) = table.matmul(&table).exp().sum_all().item() {
        println!("\n{error}\n");
    }

    // A gradient is a tensor, so it has a gradient too.
    let x = Tensor::full(&device, &[], 2.0).with_requires_grad();
    let slope = x.pow(3.0).grad(&x);
    println!("at 2, x³ has slope {slope:.1} and curvature {:.1}\n", slope.grad(&x));

    // Gradient descent by hand: a polynomial through noisy samples of a sine.
    let x = Tensor::linspace(&device, -1.0, 1.0, 60).unsqueeze(1);
    let truth = (3.0 * &x).sin();
    let samples = &truth + 0.1 * Tensor::normal(&device, &[60, 1], 1);
    let powers = x.pow(Tensor::arange(&device, 6));
    let mut weights = Tensor::zeros(&device, &[6, 1]).with_requires_grad();
    for _ in 0..2000 {
        let loss = (powers.matmul(&weights) - &samples).square().mean_all();
        weights = (&weights - 0.7 * loss.backward().get(&weights)).with_requires_grad();
    }

    let fitted = powers.matmul(&weights);
    let curve = |name: &str, y: &Tensor| Ok((name.into(), x.to_vec()?.into_iter().zip(y.to_vec()?).collect()));
    let curves = [curve("samples", &samples), curve("fit", &fitted), curve("exact", &truth)];
    chart::save(
        "tensors.svg",
        "A polynomial fitted to sin 3x",
        "x",
        &curves.into_iter().collect::<soklyn::Result<Vec<_>>>()?,
    )?;
    println!("root mean square error {:.3}", (fitted - truth).square().mean_all().sqrt());
    Ok(())
}
