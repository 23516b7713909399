//! Gradients of tensors: where they flow, where they stop, and networks among them.

use crate::common::{Random, assert_close, assert_error};
use soklyn::Result;
use soklyn::prelude::*;

fn variable(values: &[f32]) -> Tensor {
    Tensor::from_slice(&Device::cpu(), &[values.len()], values).unwrap().with_requires_grad()
}

#[test]
fn a_missing_gradient_is_an_error() {
    let (x, unused, plain) = (variable(&[1.0, 2.0]), variable(&[3.0]), Tensor::ones(&Device::cpu(), &[2]));
    let loss = (&x * &plain).sum_all();
    assert_error(loss.grad(&unused).to_vec(), &["autograd.rs:", "does not depend"]);
    assert_error(loss.backward().get(&plain).to_vec(), &["with_requires_grad"]);
    assert_error(x.square().grad(&x).to_vec(), &["one number, not [2]"]);
    assert_error(x.detach().sum_all().grad(&x).to_vec(), &["detach"]);
    assert_error(no_grad(|| x.sum_all()).grad(&x).to_vec(), &["no_grad"]);
    assert_error(x.gt(0.0).sum_all().grad(&x).to_vec(), &["comparison"]);
    assert_error(x.argmax(0).with_requires_grad().to_indices(), &["u32"]);
}

#[test]
fn gradients_reach_intermediate_values_after_a_read() -> Result<()> {
    let x = variable(&[1.0, 2.0]);
    let y = x.square();
    let loss = (&y * &y * x.detach()).sum_all();
    assert_eq!(loss.item()?, 33.0);
    assert_eq!(loss.grad(&y).to_vec()?, [2.0, 16.0]);
    assert_eq!(loss.grad(&x).to_vec()?, [4.0, 64.0]);
    assert!(loss.grad(&x).requires_grad() && !loss.backward().get(&x).requires_grad());
    Ok(())
}

#[test]
fn a_rule_replaces_the_gradient() -> Result<()> {
    let x = variable(&[0.4, 1.6]);
    let rounded = x.round().with_gradient(&[&x], |at| Some(at.upstream()));
    assert_eq!(rounded.square().sum_all().grad(&x).to_vec()?, [0.0, 4.0]);
    let wrong = x.round().with_gradient(&[&x], |at| Some(at.upstream().sum_all()));
    assert_error(wrong.sum_all().grad(&x).to_vec(), &["gradient rule gave []", "[2]"]);
    Ok(())
}

#[test]
fn a_graph_built_on_several_threads_differentiates() -> Result<()> {
    let x = variable(&[1.0, 2.0]);
    let terms = std::thread::scope(|scope| {
        let x = &x;
        let term = move |power: f32| {
            let term = x.pow(power).sum_all();
            term.item().map(|_| term)
        };
        [1.0, 2.0, 3.0].map(|power| scope.spawn(move || term(power))).map(|thread| thread.join().unwrap().unwrap())
    });
    assert_close("gradient", &Tensor::stack(&terms, 0).sum_all().grad(&x).to_vec()?, &[6.0, 17.0], 1e-6);
    Ok(())
}

network! {
    struct Vision: [2, 6, 6] -> [3] {
        conv: Conv2d(4, 3).padding(1), BatchNorm, Silu, MaxPool2d(2),
        ConvTranspose2d(4, 2).stride(2), GroupNorm(2), Mish, AvgPool2d(2), Upsample(2), GlobalAvgPool,
        Dense(5), LayerNorm, Gelu, Dense(5), RmsNorm, Tanh, head: Dense(3), Softmax,
    }
    struct Pair: (a: [2], b: [1]) -> (sum: [3], copy: [1]) { from a, Concat(b), Dense(3), as sum, from b, as copy }
}

#[test]
fn call_agrees_with_forward_at_any_size() -> Result<()> {
    let device = Device::cpu();
    let net = Vision::new(&device, 1)?;
    let x = Batch::<8, D3<2, 6, 6>>::from_slice(&device, &Random(1).floats(5 * 72))?;
    assert_close("call", &net.call(&x.to_tensor(), Mode::Eval).to_vec()?, &net.forward(&x)?.to_vec()?, 1e-5);
    assert_eq!(net.call(&Tensor::ones(&device, &[7, 2, 10, 4]), Mode::Eval).to_vec()?.len(), 21);
    assert_error(
        net.call(&Tensor::ones(&device, &[7, 3, 6, 6]), Mode::Eval).to_vec(),
        &["conv.weight", "[4, 3, 3, 3]"],
    );
    assert_error(net.call(&Tensor::ones(&device, &[2, 6, 6]), Mode::Eval).to_vec(), &["`Vision` takes", "[2, 6, 6]"]);

    let (a, b) = (Tensor::ones(&device, &[4, 2]), Tensor::ones(&device, &[4, 1]));
    let (sum, copy) = Pair::new(&device, 1)?.call((&a, &b), Mode::Eval);
    assert_eq!((sum.shape(), copy.to_vec()?), (&[4, 3][..], vec![1.0; 4]));
    Ok(())
}

#[test]
fn a_tensor_keeps_the_value_that_a_parameter_had() -> Result<()> {
    let params = Params::new(&Device::cpu(), "w", &[2], &[1.0, 2.0])?;
    let before = params.tensor("w").square();
    params.set("w", &[5.0, 6.0])?;
    let both = (&before + params.tensor("w")).sum_all();
    assert_eq!(before.to_vec()?, [1.0, 4.0]);
    assert_eq!(both.grad(&params.tensor("w")).to_vec()?, [3.0, 5.0]);
    Ok(())
}

#[test]
fn second_gradients_pass_through_every_layer() -> Result<()> {
    let device = Device::cpu();
    let net = Vision::new(&device, 3)?;
    let weights = Tensor::normal(&device, &[4, 3], 1);
    let x = Tensor::normal(&device, &[4, 2, 6, 6], 2).with_requires_grad();
    let penalty = || (net.call(&x, Mode::Train) * &weights).sum_all().grad(&x).square().sum_all();
    for name in ["conv.weight", "head.weight"] {
        let (params, start) = (net.params(), net.params().get(name)?);
        let slope = penalty().grad(&params.tensor(name));
        assert_eq!(slope.shape(), params.shape(name)?);
        let (slope, length) = (slope.to_vec()?, slope.norm_all().item()?);
        let moved = |distance: f32| {
            params.set(name, &start.iter().zip(&slope).map(|(w, g)| w + distance * g / length).collect::<Vec<_>>())?;
            penalty().item()
        };
        assert_close(name, &[(moved(5e-4)? - moved(-5e-4)?) / 1e-3 / length], &[1.0], 0.01);
    }
    Ok(())
}
