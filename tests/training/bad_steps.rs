//! A bad step changes nothing, and is reported once.

use crate::common::{Scratch, assert_error, assert_same_bits, on_every_device};
use crate::support::{Stateful, flat, labelled, train};
use soklyn::prelude::*;
use soklyn::{ErrorKind, Result};

fn trainer(device: &Device, accumulate: usize) -> Result<Trainer<8, Stateful, CrossEntropy>> {
    let net = Stateful::new(device, 3)?;
    Trainer::builder(&net, CrossEntropy, Adam(0.05)).schedule(Schedule::exponential(0.8)).accumulate(accumulate).build()
}

fn with_one(device: &Device, value: f32) -> Result<Batch<8, D1<6>>> {
    let mut values = labelled(device, 0)?.0.to_vec()?;
    values[47] = value;
    Batch::from_slice(device, &values)
}

fn bad_steps_leave_no_trace(device: &Device) -> Result<()> {
    let (x, y) = labelled(device, 0)?;
    let out_of_range = Batch::from_slice(device, &[0, 1, 2, 0, 1, 2, 0, 3])?;
    let (nan, infinite) = (with_one(device, f32::NAN)?, with_one(device, f32::INFINITY)?);
    let cases = [(&x, &out_of_range, "out of range"), (&nan, &y, "loss is not finite"), (&infinite, &y, "not finite")];
    for accumulate in [1, 2] {
        let (mut clean, mut troubled) = (trainer(device, accumulate)?, trainer(device, accumulate)?);
        for (index, (x, y, reason)) in cases.into_iter().enumerate() {
            train(&mut clean, index..index + 1)?;
            train(&mut troubled, index..index + 1)?;
            troubled.step(x, y)?;
            let error = assert_error(troubled.loss(), &[&format!("step {} was skipped:", 2 * index + 2), reason]);
            assert_eq!(error.kind(), ErrorKind::BadStep);
            assert_eq!(troubled.loss()?, clean.loss()?);
        }
        train(&mut clean, 3..6)?;
        train(&mut troubled, 3..6)?;
        assert_eq!(troubled.mean_loss()?, clean.mean_loss()?);
        assert_same_bits("weights and statistics", &flat(&troubled.params())?, &flat(&clean.params())?);
    }
    Ok(())
}

fn the_first_of_several_is_reported_by_any_call_that_waits(device: &Device) -> Result<()> {
    let (mut trainer, (x, y), scratch) = (trainer(device, 1)?, labelled(device, 0)?, Scratch::new());
    let (nan, huge_class) = (with_one(device, f32::NAN)?, Batch::from_slice(device, &[u32::MAX; 8])?);
    for (x, y) in [(&x, &y), (&x, &huge_class), (&nan, &y), (&nan, &y), (&x, &y)] {
        trainer.step(x, y)?;
    }
    assert_error(trainer.evaluate(&x, &y), &["step 2 ", "2 later steps", "out of range"]);
    assert_error(trainer.evaluate(&x, &huge_class), &["cannot evaluate", "out of range"]);
    assert_error(trainer.evaluate(&nan, &y), &["cannot evaluate", "NaN"]);
    assert!(trainer.evaluate(&x, &y)? > 0.0);

    trainer.step(&nan, &y)?;
    assert_error(trainer.mean_loss(), &["step 6 "]);
    trainer.step(&nan, &y)?;
    assert_error(trainer.save(scratch.join("run")), &["step 7 ", "was saved"]);
    trainer.restore(scratch.join("run"))?;
    assert_eq!(trainer.steps()?, 2);
    Ok(())
}

#[derive(Clone, Copy)]
struct Root;

impl Root {
    const fn trace(self, x: Value) -> Value {
        x.sqrt()
    }
}

network! {
    struct Rooted: [1] -> [1] {
        scale: Dense(1).bias(false).init(Init::Constant(1.0)), root: Root, out: Dense(1).init(Init::Constant(1.0)),
    }
}

fn diagnosis_names_the_first_layer_at_fault(device: &Device) -> Result<()> {
    let net = Rooted::new(device, 0)?;
    let before = flat(&net.params())?;
    let mut plain = Trainer::<2, _, _>::new(&net, Mse, Sgd(0.1))?;
    let mut slow = Trainer::<2, _, _>::builder(&net, Mse, Sgd(0.1)).diagnose().build()?;
    let cases = [
        (f32::NAN, 0.0, "loss is not finite", "the input holds"),
        (1.0, f32::INFINITY, "loss is not finite", "the target holds"),
        (-1.0, 0.0, "loss is not finite", "layer `root`"),
        (1.0, 1e30, "loss is not finite", "although the network's output is"),
        (0.0, 5.0, "a gradient", "the gradient of `scale.weight`"),
    ];
    for (x, y, brief, full) in cases {
        let (x, y) = (Batch::from_slice(device, &[1.0, x])?, Batch::from_slice(device, &[1.0, y])?);
        for (trainer, reason) in [(&mut plain, brief), (&mut slow, full)] {
            trainer.step(&x, &y)?;
            assert_error(trainer.loss(), &[reason]);
        }
    }
    assert_same_bits("weights", &flat(&net.params())?, &before);
    Ok(())
}

fn rows_past_a_short_batch_are_not_checked(device: &Device) -> Result<()> {
    let mut trainer = trainer(device, 1)?;
    let (mut x, mut y) = (Batch::from_slice(device, &[f32::NAN; 48])?, Batch::from_slice(device, &[99; 8])?);
    x.write(&labelled(device, 2)?.0.to_vec()?)?;
    y.write(&[0, 1, 2, 1, 0])?;
    trainer.step(&x, &y)?;
    assert!(trainer.loss()? > 0.0);
    Ok(())
}

on_every_device!(
    bad_steps_leave_no_trace,
    the_first_of_several_is_reported_by_any_call_that_waits,
    diagnosis_names_the_first_layer_at_fault,
    rows_past_a_short_batch_are_not_checked,
);
