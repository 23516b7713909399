//! Exact resume, repeatability, and files of earlier versions.

use crate::common::{Random, Scratch, assert_close, assert_error, on_every_device};
use crate::support::{Small, Stateful, flat, labelled, train};
use soklyn::prelude::*;
use soklyn::{Result, TrainerBuilder};

type Builder = TrainerBuilder<8, Stateful, CrossEntropy>;

/// A trainer with every kind of state.
pub fn elaborate(net: &Stateful) -> Builder {
    Trainer::builder(net, CrossEntropy, AdamW(0.05).amsgrad(true))
        .optimizer_for(&net.params().norms(), Sgd(0.1).momentum(0.9))
        .schedule(Schedule::plateau(0.5, 1).warm_up(3))
        .accumulate(2)
        .clip_norm(1.0)
}

fn a_resumed_run_equals_an_uninterrupted_one(device: &Device) -> Result<()> {
    let go_on = |trainer: &mut Trainer<_, _, _>| {
        trainer.observe(1.0);
        train(trainer, 5..9)?;
        trainer.checkpoint().map(|checkpoint| checkpoint.to_bytes())
    };
    for precision in [Precision::F32, Precision::F16] {
        let scratch = Scratch::new();
        let mut first = elaborate(&Stateful::new(device, 1)?).precision(precision).seed(77).build()?;
        train(&mut first, 0..5)?;
        first.set_learning_rate(0.03);
        first.observe(1.0);
        first.observe(1.0);
        first.save(scratch.join("run"))?;
        assert_eq!(flat(&Stateful::load(device, scratch.join("run"))?.params())?, flat(&first.params())?);

        let mut second = elaborate(&Stateful::new(device, 2)?).precision(precision).build()?;
        train(&mut second, 0..2)?;
        second.restore(scratch.join("run"))?;
        assert_eq!(second.loss()?, first.loss()?);
        assert!(go_on(&mut second)? == go_on(&mut first)?, "{precision:?}: the runs differ");
        assert_eq!(second.learning_rate()?, 0.015);
    }
    Ok(())
}

fn a_checkpoint_of_format_1_resumes(device: &Device) -> Result<()> {
    let weights = Stateful::from_bytes(device, include_bytes!("fixtures/format-1-weights.safetensors"))?;
    let mut trainer = elaborate(&Stateful::new(device, 0)?).build()?;
    trainer.restore_from(&Weights::from_bytes(include_bytes!("fixtures/format-1-checkpoint.safetensors"))?)?;
    assert_eq!(trainer.steps()?, 5);
    // The weights are those that the run which wrote the checkpoint reached after these steps.
    train(&mut trainer, 5..9)?;
    let compared = |params: Params| flat(&params.except("first.bias")?.except("norm.running_mean")?);
    // A batch norm cancels the bias before it, so Adam moves that bias, and with it the mean, by rounding noise alone.
    assert_close("weights", &compared(trainer.params())?, &compared(weights.params())?, 1e-4);
    Ok(())
}

on_every_device!(a_resumed_run_equals_an_uninterrupted_one, a_checkpoint_of_format_1_resumes);

#[test]
fn the_seed_chooses_the_dropout_masks() -> Result<()> {
    let losses = |seed| -> Result<Vec<f32>> {
        let (net, (x, y)) = (Stateful::new(&Device::cpu(), 0)?, labelled(&Device::cpu(), 0)?);
        let mut trainer = Trainer::builder(&net, CrossEntropy, Sgd(0.0)).seed(seed).build()?;
        (0..2).map(|_| trainer.step(&x, &y).and_then(|()| trainer.loss())).collect()
    };
    assert_eq!(losses(1)?, losses(1)?);
    assert_ne!(losses(1)?[0], losses(1)?[1]);
    assert_ne!(losses(1)?, losses(1 + (1 << 32))?);
    Ok(())
}

#[test]
fn the_number_of_threads_changes_no_bit() -> Result<()> {
    network! {
        struct Wide: [150] -> [10] {
            Dense(300), BatchNorm, Gelu, Dropout(0.1), Dense(200), LayerNorm, Relu, Dense(10),
        }
        struct Narrow: [150] -> [10] { Dense(32), Relu, Dense(32), Tanh, Dense(10) }
    }
    fn run<M: Network<Input = Sample<D1<150>>, Output = Sample<D1<10>>>>(threads: usize) -> Result<Vec<u8>> {
        use soklyn_runtime::device::cpu::{open_with, simd_names};
        let device = Device::from_backend(open_with(simd_names()[0], threads).unwrap());
        let mut trainer =
            Trainer::<600, _, _>::builder(&M::new(&device, 0)?, CrossEntropy, Adam(0.01)).clip_norm(0.5).build()?;
        let mut random = Random(0);
        for rows in [600, 411, 600] {
            let x = Batch::from_slice(&device, &random.floats(rows * 150))?;
            trainer.step(&x, &Batch::from_slice(&device, &random.classes(rows, 10))?)?;
        }
        assert!(trainer.loss()? > 0.0);
        Ok(trainer.checkpoint()?.to_bytes())
    }
    for run in [run::<Wide>, run::<Narrow>] {
        let alone = run(1)?;
        assert!(run(2)? == alone && run(5)? == alone);
    }
    Ok(())
}

#[test]
fn a_checkpoint_that_does_not_fit_changes_nothing() -> Result<()> {
    let device = Device::cpu();
    let (source, net) = (Stateful::new(&device, 1)?, Stateful::new(&device, 2)?);
    let builder = |rule: UpdateRule| -> Builder { Trainer::builder(&source, CrossEntropy, rule) };
    let adam = || builder(Adam(0.1).into());
    let good = adam().build()?.checkpoint()?;
    let cases = [
        (source.params().to_weights()?, "weights alone"),
        (Trainer::<8, _, _>::new(&Small::new(&device, 0)?, Mse, Sgd(0.1))?.checkpoint()?, "missing: `first.weight`"),
        (builder(Sgd(0.1).into()).build()?.checkpoint()?, "is from Sgd("),
        (builder(AdamW(0.1).into()).build()?.checkpoint()?, "is from AdamW("),
        (builder(Adam(0.1).betas(0.5, 0.9).into()).build()?.checkpoint()?, "betas 0.5 and 0.9"),
        (adam().schedule(Schedule::cosine(9)).build()?.checkpoint()?, "cosine(9)"),
        (adam().accumulate(4).build()?.checkpoint()?, "accumulate(4)"),
        (adam().freeze(&source.params().norms()).build()?.checkpoint()?, "another `freeze`"),
        (good.clone().skip(|name| name == "training/steps"), "missing: `training/steps`"),
        (good.clone().with_metadata("soklyn.rates", "NaN 0.1"), "damaged"),
        (good.clone().with_metadata("soklyn.rates", "0.1 0.1 0.1"), "damaged"),
        (good.clone().with_metadata("soklyn.seed", "-1"), "damaged"),
    ];
    let mut trainer = Trainer::new(&net, CrossEntropy, Adam(0.5))?;
    train(&mut trainer, 0..2)?;
    let before = trainer.checkpoint()?.to_bytes();
    for (checkpoint, reason) in cases {
        assert_error(trainer.restore_from(&checkpoint), &[reason]);
        assert!(trainer.checkpoint()?.to_bytes() == before);
    }
    trainer.restore_from(&good)?;
    assert_eq!((trainer.learning_rate()?, trainer.steps()?), (0.1, 0));
    Ok(())
}

#[test]
fn a_newer_format_is_refused_by_name() -> Result<()> {
    let (scratch, mut bytes) = (Scratch::new(), include_bytes!("fixtures/format-1-checkpoint.safetensors").to_vec());
    let key = br#""soklyn.format":""#;
    let at = bytes.windows(key.len()).position(|window| window == key).unwrap();
    bytes[at + key.len()] = b'9';
    std::fs::write(scratch.join("future"), bytes)?;
    let parts = ["future", "format version 9", "update Soklyn"];
    assert_error(Stateful::load(&Device::cpu(), scratch.join("future")), &parts);
    assert_error(elaborate(&Stateful::new(&Device::cpu(), 0)?).build()?.restore(scratch.join("future")), &parts);
    Ok(())
}
