//! Arguments that cannot work are errors that name the cause and change nothing.

use crate::common::{assert_error, assert_same_bits};
use crate::support::{Small, Stateful, flat, labelled};
use soklyn::prelude::*;
use soklyn::{Result, TrainerBuilder};

#[test]
fn optimizers_check_their_options() -> Result<()> {
    let net = Small::new(&Device::cpu(), 0)?;
    let rules: [(UpdateRule, &str); 11] = [
        (Sgd(-0.1).into(), "learning rate is -0.1"),
        (Adam(f32::NAN).into(), "learning rate is NaN"),
        (RmsProp(f32::INFINITY).into(), "learning rate is inf"),
        (Sgd(0.1).nesterov(true).into(), "needs a momentum"),
        (Sgd(0.1).momentum(-1.0).into(), "momentum is -1"),
        (Sgd(0.1).weight_decay(f32::NAN).into(), "weight decay is NaN"),
        (Adam(0.1).betas(0.9, 1.0).into(), "beta is 1"),
        (Adam(0.1).eps(0.0).into(), "eps is 0"),
        (AdamW(0.1).weight_decay(-1.0).into(), "weight decay is -1"),
        (RmsProp(0.1).alpha(1.5).into(), "alpha is 1.5"),
        (RmsProp(0.1).eps(-1.0).into(), "eps is -1"),
    ];
    for (rule, reason) in rules {
        assert_error(Trainer::<4, _, _>::new(&net, Mse, rule.clone()), &[reason]);
        let builder = Trainer::<4, _, _>::builder(&net, Mse, Sgd(0.1));
        assert_error(builder.optimizer_for(&net.params().norms(), rule).build(), &[reason]);
    }
    Ok(())
}

#[test]
fn the_builder_checks_its_options() -> Result<()> {
    let (net, other) = (Small::new(&Device::cpu(), 0)?, Small::new(&Device::cpu(), 0)?);
    let builder = || -> TrainerBuilder<4, _, _> { Trainer::builder(&net, Mse, Sgd(0.1)) };
    let cases = [
        (builder().clip_norm(0.0), "`clip_norm` is 0"),
        (builder().clip_value(f32::NAN), "`clip_value` is NaN"),
        (builder().accumulate(0), "accumulate(0)"),
        (builder().freeze(&net.params()), "nothing to train"),
        (builder().freeze(&other.params().norms()), "another network: `1.weight`, `1.bias`"),
        (builder().optimizer_for(&net.params().filter(|_| false), Sgd(0.1)), "no parameters"),
        (builder().schedule(Schedule::cosine(10).warm_up(10)), "after the warm-up"),
        (builder().schedule(Schedule::one_cycle(0)), "at least one update"),
        (builder().schedule(Schedule::step(0, 0.5)), "at least one update"),
        (builder().schedule(Schedule::exponential(-0.5)), "above 0"),
        (builder().schedule(Schedule::plateau(f32::NAN, 1)), "above 0"),
        (builder().schedule(Schedule::cosine(10).at_least(2.0)), "from 0 to 1"),
    ];
    for (builder, reason) in cases {
        assert_error(builder.build(), &[reason]);
    }
    assert_error(Trainer::<0, _, _>::new(&net, Mse, Sgd(0.1)), &["at least 1"]);
    assert_error(Predictor::<0, _>::new(&net), &["at least 1"]);
    Ok(())
}

#[test]
fn losses_check_their_options() -> Result<()> {
    let net = Small::new(&Device::cpu(), 0)?;
    let cases = [
        (CrossEntropy.label_smoothing(1.5), "smoothing is 1.5"),
        (CrossEntropy.class_weights(&[1.0, 2.0]), "2 class weights for 3 classes"),
        (CrossEntropy.class_weights(&[]), "0 class weights"),
        (CrossEntropy.class_weights(&[1.0, -2.0, 1.0]), "weight is -2"),
    ];
    for (loss, reason) in cases {
        assert_error(Trainer::<4, _, _>::new(&net, loss, Sgd(0.1)), &["CrossEntropy", reason]);
    }
    assert_error(Trainer::<4, _, _>::new(&net, Huber(0.0), Sgd(0.1)), &["delta is 0"]);

    struct Own(for<'g> fn(Value<'g>, Value<'g>) -> Value<'g>);
    impl Loss<Sample<D1<3>>> for Own {
        type Target = Sample<D1<1>>;

        fn trace<'g>(&self, outputs: &[Value<'g>], targets: &[Value<'g>]) -> Value<'g> {
            self.0(outputs[0], targets[0])
        }
    }
    let cases = [
        (Own(|output, target| Mse.of(output, target)), "the shape [3] but the target [1]"),
        (Own(|output, target| CrossEntropy.of(output, target)), "need u32 classes"),
        (Own(|output, _| output.argmax(0)), "must be f32"),
        (Own(|output, _| output.detach()), "depends on no parameter"),
        (Own(|output, _| output * output.param("extra", &[1], Init::Default)), "a loss none"),
    ];
    for (loss, reason) in cases {
        assert_error(Trainer::<4, _, _>::new(&net, loss, Sgd(0.1)), &[reason]);
    }
    Ok(())
}

#[test]
fn a_refused_step_changes_nothing() -> Result<()> {
    let device = Device::cpu();
    let (net, (x, y), (_, fewer)) = (Stateful::new(&device, 0)?, labelled(&device, 0)?, labelled(&device, 2)?);
    let before = flat(&net.params())?;
    let mut trainer = Trainer::new(&net, CrossEntropy, Sgd(0.1))?;
    assert_error(trainer.loss(), &["no loss yet"]);
    assert_error(trainer.mean_loss(), &["no loss yet"]);
    assert_error(trainer.step(&x, &fewer), &["8 rows", "5"]);
    assert_error(trainer.evaluate(&x, &fewer), &["8 rows", "5"]);
    assert_error(trainer.step(&Batch::new(&device)?, &y), &["no rows"]);
    assert_error(trainer.step(&x, &Batch::new(&device)?), &["no rows"]);
    for rate in [-1.0, f32::NAN] {
        trainer.set_learning_rate(rate);
        assert_error(trainer.step(&x, &y), &[&format!("learning rate is {rate}")]);
    }
    assert_eq!((trainer.learning_rate()?, trainer.steps()?), (0.1, 0));
    assert_same_bits("weights", &flat(&net.params())?, &before);
    trainer.step(&x, &y)?;
    assert_eq!(trainer.steps()?, 1);
    Ok(())
}

#[test]
fn a_trainer_too_large_for_memory_says_what_it_needs() -> Result<()> {
    // Without the norm, a chain would need memory for only a few rows.
    network! { struct Huge: [1] -> [1] { repeat 400 { Dense(32), Tanh }, BatchNorm, Dense(1) } }
    let trainer = Trainer::<60_000_000, _, _>::new(&Huge::new(&Device::cpu(), 0)?, Mse, Sgd(0.1));
    assert_eq!(assert_error(trainer, &["needed", "free"]).kind(), soklyn::ErrorKind::OutOfMemory);
    Ok(())
}

mod cuda {
    use super::*;

    #[test]
    #[ignore = "needs a GPU or scripts/with-gpu-sim"]
    fn devices_do_not_mix() -> Result<()> {
        let (gpu, cpu) = (Device::cuda(0)?, Device::cpu());
        let (net, (x, _), (host_x, host_y)) = (Stateful::new(&gpu, 0)?, labelled(&gpu, 0)?, labelled(&cpu, 0)?);
        let mut trainer = Trainer::new(&net, CrossEntropy, Sgd(0.1))?;
        assert_error(trainer.step(&x, &host_y), &["cuda:0", "cpu"]);
        assert_error(Predictor::new(&net)?.run(&host_x), &["cuda:0", "cpu"]);
        assert_eq!(trainer.steps()?, 0);
        Ok(())
    }
}
