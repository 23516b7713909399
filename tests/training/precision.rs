//! Mixed precision and loss scaling.

use crate::common::{assert_close, assert_error, on_every_device};
use crate::support::{expected, flat, small, small_batch, tensor_in};
use soklyn::Result;
use soklyn::prelude::*;

fn distance(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt()
}

fn only_the_operands_of_products_are_rounded(device: &Device) -> Result<()> {
    for precision in [Precision::Tf32, Precision::F16, Precision::Bf16] {
        let (net, (x, y)) = (small(device)?, small_batch(device, 0)?);
        let mut trainer = Trainer::builder(&net, Mse, Sgd(1.0)).precision(precision).build()?;
        trainer.step(&x, &y)?;
        let gradient: Vec<f32> =
            expected("start").iter().zip(flat(&net.params())?).map(|(old, new)| old - new).collect();
        let rounded = expected(&format!("gradient/{precision:?}"));
        let (error, effect) = (distance(&gradient, &rounded), distance(&expected("gradient/F32"), &rounded));
        assert!(error < effect / 10.0, "{precision:?}: off by {error}, and rounding itself changes {effect}");
    }
    Ok(())
}

network! {
    struct Slope: [1] -> [1] { Dense(1).bias(false).init(Init::Constant(0.0)) }
}

fn scaled(device: &Device) -> Result<Trainer<1, Slope, Mse>> {
    Trainer::builder(&Slope::new(device, 0)?, Mse, Sgd(0.25)).precision(Precision::F16).build()
}

fn scale(trainer: &Trainer<1, Slope, Mse>) -> Result<f32> {
    Ok(tensor_in(&trainer.checkpoint()?.to_bytes(), "training/loss_scale")[0])
}

fn an_overflow_only_lowers_the_loss_scale(device: &Device) -> Result<()> {
    let mut trainer = scaled(device)?;
    // The gradient is -4, and f16 ends at 65,504.
    let (x, y) = (Batch::from_slice(device, &[1.0])?, Batch::from_slice(device, &[2.0])?);
    for (factor, weight) in [(32768.0, 0.0), (16384.0, 0.0), (8192.0, 0.0), (8192.0, 1.0)] {
        trainer.step(&x, &y)?;
        assert_eq!((trainer.loss()?, scale(&trainer)?, flat(&trainer.params())?[0]), (4.0, factor, weight));
    }
    assert_eq!(trainer.steps()?, 1);

    trainer.step(&Batch::from_slice(device, &[f32::NAN])?, &y)?;
    assert_error(trainer.loss(), &["step 5 ", "loss is not finite"]);
    assert_eq!(scale(&trainer)?, 8192.0);
    Ok(())
}

fn scaling_keeps_a_tiny_gradient(device: &Device) -> Result<()> {
    let mut trainer = scaled(device)?;
    trainer.step(&Batch::from_slice(device, &[1.0])?, &Batch::from_slice(device, &[1e-9])?)?;
    assert_close("weight", &[flat(&trainer.params())?[0] * 1e9], &[0.5], 1e-3);
    Ok(())
}

fn an_overflow_that_no_scale_cures_is_reported(device: &Device) -> Result<()> {
    let mut trainer = scaled(device)?;
    let (x, y) = (Batch::from_slice(device, &[1.0])?, Batch::from_slice(device, &[1e6])?);
    (0..17).try_for_each(|_| trainer.step(&x, &y))?;
    assert_error(trainer.loss(), &["step 17 was skipped:", "gradient"]);
    Ok(())
}

on_every_device!(
    only_the_operands_of_products_are_rounded,
    an_overflow_only_lowers_the_loss_scale,
    scaling_keeps_a_tiny_gradient,
    an_overflow_that_no_scale_cures_is_reported,
);

#[test]
fn the_loss_scale_doubles_after_2000_good_steps() -> Result<()> {
    let mut trainer = scaled(&Device::cpu())?;
    let zero = Batch::from_slice(&Device::cpu(), &[0.0])?;
    (0..1999).try_for_each(|_| trainer.step(&zero, &zero))?;
    assert_eq!(scale(&trainer)?, 65536.0);
    trainer.step(&zero, &zero)?;
    assert_eq!(scale(&trainer)?, 131072.0);
    Ok(())
}
