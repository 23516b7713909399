//! Optimizers, the trainer's options and schedules, against PyTorch's.

use crate::common::{assert_close, assert_same_bits, on_every_device};
use crate::support::{Small, expected, flat, small, small_batch};
use soklyn::prelude::*;
use soklyn::{Result, TrainerBuilder};

type Builder = TrainerBuilder<8, Small, Mse>;

fn check(
    device: &Device,
    name: &str,
    rule: impl Into<UpdateRule>,
    options: fn(Builder, Params) -> Builder,
) -> Result<()> {
    let net = small(device)?;
    let mut trainer = options(Trainer::builder(&net, Mse, rule), net.params()).build()?;
    for step in 0..6 {
        if name == "two optimizers" && step == 3 {
            trainer.set_learning_rate(0.01);
        }
        let (x, y) = small_batch(device, step)?;
        trainer.step(&x, &y)?;
    }
    assert_eq!(trainer.steps()?, 6);
    assert_close(name, &flat(&net.params())?, &expected(&format!("trained/{name}")), 2e-5);
    Ok(())
}

fn optimizers(device: &Device) -> Result<()> {
    let rules: [(&str, UpdateRule); 10] = [
        ("sgd", Sgd(0.1).into()),
        ("momentum", Sgd(0.05).momentum(0.8).weight_decay(0.1).into()),
        ("nesterov", Sgd(0.05).momentum(0.9).nesterov(true).into()),
        ("adam", Adam(0.02).into()),
        ("adam options", Adam(0.02).betas(0.0, 0.9).eps(1e-2).weight_decay(0.1).into()),
        ("amsgrad", Adam(0.02).betas(0.8, 0.5).amsgrad(true).into()),
        ("adamw", AdamW(0.05).into()),
        ("adamw options", AdamW(0.02).betas(0.8, 0.5).eps(1e-2).weight_decay(0.5).amsgrad(true).into()),
        ("rmsprop", RmsProp(0.002).into()),
        ("rmsprop options", RmsProp(0.01).alpha(0.9).eps(1e-2).weight_decay(0.1).momentum(0.5).into()),
    ];
    rules.into_iter().try_for_each(|(name, rule)| check(device, name, rule, |builder, _| builder))
}

fn trainer_options(device: &Device) -> Result<()> {
    let decaying = AdamW(0.02).weight_decay(0.5);
    check(device, "clip norm", Sgd(0.1), |builder, _| builder.clip_norm(1.5))?;
    check(device, "clip value", Sgd(0.1), |builder, _| builder.clip_value(0.05))?;
    check(device, "accumulate", Adam(0.02).eps(1e-2), |builder, _| builder.accumulate(3))?;
    check(device, "freeze", decaying, |builder, all| builder.freeze(&all.under("0").unwrap()))?;
    check(device, "two optimizers", decaying, |builder, all| {
        builder.optimizer_for(&all.norms(), Sgd(0.2).momentum(0.5))
    })?;
    check(device, "scheduled", Adam(0.02), |builder, _| builder.schedule(Schedule::cosine(6).warm_up(2)))
}

network! {
    struct Slope: [1] -> [1] { Dense(1).bias(false).init(Init::Constant(0.0)) }
}

fn schedules(device: &Device) -> Result<()> {
    let schedules = [
        ("cosine", Schedule::cosine(19).at_least(0.1)),
        ("warm cosine", Schedule::cosine(20).warm_up(5)),
        ("exponential", Schedule::exponential(0.9)),
        ("step", Schedule::step(3, 0.5)),
        ("one cycle", Schedule::one_cycle(20)),
        ("plateau", Schedule::plateau(0.5, 2).at_least(0.1)),
    ];
    // The gradient is always -1, so from 0 the weight becomes the rate that the device used.
    let (x, y) = (Batch::<1, _>::from_slice(device, &[1.0])?, Batch::from_slice(device, &[100.0])?);
    for (name, schedule) in schedules {
        let net = Slope::new(device, 0)?;
        let mut trainer = Trainer::builder(&net, Mae, Sgd(1.0)).schedule(schedule).build()?;
        let (mut told, mut used) = (Vec::new(), Vec::new());
        for metric in expected("plateau metrics") {
            told.push(trainer.learning_rate()?);
            net.params().set("0.weight", &[0.0])?;
            trainer.step(&x, &y)?;
            used.extend(net.params().get("0.weight")?);
            trainer.observe(metric);
        }
        assert_close(name, &told, &expected(name), 1e-6);
        assert_close(name, &used, &expected(name), 1e-6);
    }
    Ok(())
}

fn penalties_change_the_gradient_but_not_the_loss(device: &Device) -> Result<()> {
    network! { struct Penalized: [3] -> [1] { Dense(1).l1(0.5).l2(0.25) } }
    let net = Penalized::new(device, 0)?;
    net.params().set("0.weight", &[2.0, -4.0, 0.0])?;
    net.params().set("0.bias", &[1.0])?;
    let mut trainer = Trainer::<1, _, _>::new(&net, Mse, Sgd(1.0))?;
    trainer.step(&Batch::from_slice(device, &[0.0; 3])?, &Batch::from_slice(device, &[1.0])?)?;
    assert_eq!(trainer.loss()?, 0.0);
    assert_same_bits("weights", &flat(&net.params())?, &[0.5, -1.5, 0.0, 1.0]);
    Ok(())
}

fn the_mean_loss_weights_steps_by_their_rows(device: &Device) -> Result<()> {
    let mut trainer = Trainer::<4, _, _>::new(&Slope::new(device, 0)?, Mae, Sgd(0.0))?;
    for (targets, mean) in [(&[1.0, 2.0, 3.0][..], 2.0), (&[10.0], 4.0)] {
        let batch = Batch::from_slice(device, targets)?;
        trainer.step(&batch, &batch)?;
        assert_close("mean", &[trainer.mean_loss()?], &[mean], 1e-6);
    }
    trainer.reset_mean_loss()?;
    let batch = Batch::from_slice(device, &[7.0])?;
    trainer.step(&batch, &batch)?;
    assert_eq!(trainer.mean_loss()?, 7.0);
    Ok(())
}

on_every_device!(
    optimizers,
    trainer_options,
    schedules,
    penalties_change_the_gradient_but_not_the_loss,
    the_mean_loss_weights_steps_by_their_rows,
);

#[test]
fn frozen_layers_cost_no_products_and_no_moments() -> Result<()> {
    let net = small(&Device::cpu())?;
    let cost = |builder: Builder| -> Result<_> {
        let trainer = builder.build()?;
        let file = trainer.checkpoint()?.to_bytes();
        let moments =
            safetensors::SafeTensors::deserialize(&file).unwrap().iter().filter(|t| t.0.contains("exp_avg/")).count();
        Ok((trainer.program().to_string().matches("product").count(), moments))
    };
    assert_eq!(cost(Trainer::builder(&net, Mse, Adam(0.1)))?, (5, 6));
    assert_eq!(cost(Trainer::builder(&net, Mse, Adam(0.1)).freeze(&net.params().except("3")?))?, (3, 2));
    Ok(())
}
