//! Each loss and its gradient against PyTorch's, for ordinary outputs and at 0, ±100 and ±1e4.

use crate::common::{assert_close, on_every_device};
use crate::support::expected;
use soklyn::prelude::*;
use soklyn::{Dims, Element, Result};

network! {
    /// Gives `output` unchanged. With a one-hot `row`, the gradient of its weight is that of each row's output.
    struct Probe: (output: [4], row: [5]) -> [4] {
        from row, probe: Dense(4).bias(false).init(Init::Constant(0.0)), Add(output),
    }

    struct SquareProbe: (output: [4], row: [5]) -> [2, 2] {
        from row, probe: Dense(4).bias(false).init(Init::Constant(0.0)), Add(output), Reshape([2, 2]),
    }
}

fn check<M, L, S: Dims, T: Element>(device: &Device, name: &str, loss: L, element: fn(f32) -> T) -> Result<()>
where
    M: Network<Input = (Sample<D1<4>>, Sample<D1<5>>)>,
    L: Loss<M::Output, Target = Sample<S, T>>,
{
    let net = M::new(device, 0)?;
    let mut trainer = Trainer::<7, _, _>::new(&net, loss, Sgd(1.0))?;
    let row = Batch::from_slice(device, &(0..25).map(|at| f32::from(at % 6 == 0)).collect::<Vec<_>>())?;
    let target: Vec<T> = expected(&format!("{name}/target")).into_iter().map(element).collect();
    let target = Batch::from_slice(device, &target)?;
    for kind in ["ordinary", "extreme"] {
        let case = format!("{name}/{kind}");
        net.params().set("probe.weight", &[0.0; 20])?;
        let output = Batch::from_slice(device, &expected(&format!("outputs/{kind}")))?;
        let evaluated = trainer.evaluate((&output, &row), &target)?;
        trainer.step((&output, &row), &target)?;
        assert_close(&case, &[trainer.loss()?, evaluated], &expected(&format!("{case}/loss")).repeat(2), 1e-5);

        let moved = net.params().get("probe.weight")?;
        let gradient: Vec<f32> = (0..20).map(|at| -moved[at % 4 * 5 + at / 4]).collect();
        assert_close(&case, &gradient, &expected(&format!("{case}/gradient")), 1e-6);
    }
    Ok(())
}

fn losses_on_values(device: &Device) -> Result<()> {
    let same = |value| value;
    check::<Probe, _, _, _>(device, "mse", Mse, same)?;
    check::<Probe, _, _, _>(device, "mae", Mae, same)?;
    check::<Probe, _, _, _>(device, "huber", Huber(0.75), same)?;
    check::<Probe, _, _, _>(device, "binary", BinaryCrossEntropy, same)?;
    check::<Probe, _, _, _>(device, "soft", SoftCrossEntropy, same)
}

fn losses_on_classes(device: &Device) -> Result<()> {
    let class = |value| value as u32;
    let weighted = CrossEntropy.class_weights(&[0.5, 2.0, 0.0, 1.0]);
    check::<Probe, _, _, _>(device, "classes", CrossEntropy, class)?;
    check::<Probe, _, _, _>(device, "smoothed", CrossEntropy.label_smoothing(0.2), class)?;
    check::<Probe, _, _, _>(device, "weighted", weighted.clone(), class)?;
    check::<Probe, _, _, _>(device, "ignored", CrossEntropy.ignore(255), class)?;
    check::<Probe, _, _, _>(device, "all options", weighted.ignore(255).label_smoothing(0.2), class)?;
    check::<SquareProbe, _, _, _>(device, "sequence", CrossEntropy, class)?;
    check::<SquareProbe, _, _, _>(device, "channels first", CrossEntropy.label_smoothing(0.1).channels_first(), class)
}

fn a_loss_of_ones_own_takes_several_outputs(device: &Device) -> Result<()> {
    network! {
        struct Twice: [1] -> (a: [1], b: [1]) {
            as x, a: Dense(1).bias(false).init(Init::Constant(1.0)), as a,
            from x, b: Dense(1).bias(false).init(Init::Constant(2.0)), as b,
            from x, unused: Dense(1).bias(false).init(Init::Constant(3.0)),
        }
    }
    struct Product;
    impl Loss<(Sample<D1<1>>, Sample<D1<1>>)> for Product {
        type Target = Sample<D1<1>>;

        fn trace<'g>(&self, outputs: &[Value<'g>], targets: &[Value<'g>]) -> Value<'g> {
            outputs[0] * outputs[1] * targets[0]
        }
    }
    let net = Twice::new(device, 0)?;
    let mut trainer = Trainer::<4, _, _>::new(&net, Product, Sgd(0.1).weight_decay(1.0))?;
    trainer.step(&Batch::from_slice(device, &[1.0, 2.0])?, &Batch::from_slice(device, &[3.0, 1.0])?)?;
    // The loss is a·b·mean(x²·y) = 3.5·a·b. As in PyTorch, a parameter without a gradient does not even decay.
    assert_close("loss", &[trainer.loss()?], &[7.0], 1e-6);
    assert_close("weights", &crate::support::flat(&net.params())?, &[1.0 - 0.8, 2.0 - 0.55, 3.0], 1e-6);
    Ok(())
}

on_every_device!(losses_on_values, losses_on_classes, a_loss_of_ones_own_takes_several_outputs);
