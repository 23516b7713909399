//! Random expressions against PyTorch's values and gradients, which `expressions.py` wrote.

use crate::common::{assert_close, on_every_device};
use serde_json::Value as Json;
use soklyn::prelude::*;

on_every_device!(expressions_match_pytorch);

fn numbers(list: &Json) -> Vec<f64> {
    list.as_array().unwrap().iter().map(|number| number.as_f64().unwrap()).collect()
}

fn sizes(list: &Json) -> Vec<usize> {
    numbers(list).into_iter().map(|number| number as usize).collect()
}

fn floats(tensor: &Json) -> Vec<f32> {
    numbers(&tensor["values"]).into_iter().map(|number| number as f32).collect()
}

fn operation(name: &str, x: &[&Tensor], numbers_given: &Json) -> soklyn::Result<Tensor> {
    let (n, axes) = (sizes(numbers_given), numbers(numbers_given).iter().map(|&n| n as isize).collect::<Vec<_>>());
    Ok(match name {
        "exp" => x[0].tanh().exp(),
        "log" => (x[0].square() + 0.5).log(),
        "log1p" => x[0].sigmoid().log1p(),
        "sqrt" => (x[0].abs() + 0.25).sqrt(),
        "sin" => x[0].sin(),
        "cos" => (2.0 * x[0]).cos(),
        "erf" => x[0].erf(),
        "relu" => (x[0] - 0.0123).relu() + x[0],
        "softplus" => x[0].softplus(),
        "clamp" => x[0].clamp(-0.4321, 0.6789) - x[0] / 3.0,
        "add" => x[0] + x[1],
        "sub" => x[0] - x[1],
        "mul" => x[0] * x[1],
        "div" => x[0] / (x[1].square() + 1.0),
        "pow" => (x[0].sigmoid() + 0.5).pow(x[1].tanh()),
        "maximum" => x[0].maximum(x[1] + 0.0123),
        "select" => x[0].lt(x[1] + 0.0123).select(x[0].square(), x[1]),
        "masked_fill" => x[0].masked_fill(&x[0].gt(0.5123), -0.75),
        "matmul" => x[0].matmul(x[1]),
        "sum" => x[0].sum(&axes),
        "mean" => x[0].mean(&axes),
        "max" => x[0].max(&axes),
        "min" => x[0].min(&axes),
        "var" => x[0].var(&axes),
        "std" => x[0].std(&axes),
        "norm" => x[0].norm(&axes),
        "softmax" => x[0].softmax(axes[0]),
        "log_softmax" => x[0].log_softmax(axes[0]),
        "largest" => x[0].gather(axes[0], &x[0].argmax(axes[0])),
        "index_select" => {
            let indices: Vec<_> = n[1..].iter().map(|&index| index as u32).collect();
            x[0].index_select(axes[0], &Tensor::from_slice(x[0].device()?, &[indices.len()], &indices)?)
        }
        "reshape" => x[0].reshape(&n),
        "permute" => x[0].permute(&n),
        "unsqueeze" => x[0].unsqueeze(axes[0]),
        "slice" => x[0].slice(axes[0], n[1], x[0].dim(axes[0]), n[2]),
        "concat" => x[0].concat(&x[1..], axes[0]),
        "stack" => Tensor::stack(x, axes[0]),
        "windows" => {
            let products = x[0].windows(axes[0], 2).map(|pair| pair.iter_axis(axes[0]).reduce(|a, b| a * b).unwrap());
            // PyTorch's `unfold` adds a last axis, which `prod` takes away again.
            products.reduce(|a, b| a + b).unwrap()
        }
        other => panic!("unknown operation {other}"),
    })
}

fn weighed(y: &Tensor) -> Tensor {
    let weights = Tensor::linspace(y.device().unwrap(), 0.5, 1.5, y.elements());
    (y.reshape(&[y.elements()]) * weights).sin().sum_all()
}

fn expressions_match_pytorch(device: &Device) -> soklyn::Result<()> {
    // Each case compiles a dozen kernels, which is slow for a GPU.
    let count = if *device == Device::cpu() { usize::MAX } else { 10 };
    for (number, line) in include_str!("expressions.jsonl").lines().enumerate().take(count) {
        let case: Json = serde_json::from_str(line).unwrap();
        let mut values = Vec::new();
        for input in case["inputs"].as_array().unwrap() {
            values.push(Tensor::from_slice(device, &sizes(&input["shape"]), &floats(input))?.with_requires_grad());
        }
        let inputs = values.clone();
        for step in case["steps"].as_array().unwrap() {
            let operands: Vec<_> = sizes(&step[1]).into_iter().map(|at| &values[at]).collect();
            values.push(operation(step[0].as_str().unwrap(), &operands, &step[2])?);
        }
        let value = values.pop().unwrap();
        let loss = inputs.iter().fold(weighed(&value), |sum, x| sum + weighed(x));
        let first: Vec<_> = inputs.iter().map(|x| loss.grad(x)).collect();
        let second = Tensor::stack(&first.iter().map(weighed).collect::<Vec<_>>(), 0).sum_all().backward();
        let found = [value].into_iter().chain(first).chain(inputs.iter().map(|x| second.get(x)));
        for (at, (found, expected)) in found.zip(case["expected"].as_array().unwrap()).enumerate() {
            let (what, scale) = (format!("case {number}, result {at}"), found.abs().max_all().maximum(1.0));
            let (scale, shape) = (scale.item()?, sizes(&expected["shape"]));
            assert_eq!(found.shape(), shape, "{what}");
            assert_close(&what, &found.to_vec()?, &floats(expected), 1e-4 * scale);
        }
    }
    Ok(())
}
