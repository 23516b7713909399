//! A step in candle.

use crate::{Step, Task, Workload};
use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{AdamW, Linear, Optimizer, ParamsAdamW, VarBuilder, VarMap, loss, ops};

fn forward(layers: &[Linear], x: &Tensor, task: Task) -> Result<Tensor> {
    let activate = |h: Tensor| if task == Task::Classify { ops::leaky_relu(&h, 0.01) } else { h.relu() };
    layers[1..].iter().try_fold(layers[0].forward(x)?, |h, layer| layer.forward(&activate(h)?))
}

fn infallible(mut step: impl FnMut() -> Result<()> + 'static) -> Result<Step> {
    Ok(Box::new(move || step().expect("a step failed")))
}

pub fn step(&Workload { batch, widths, task }: &Workload) -> Result<Step> {
    let variables = VarMap::new();
    let builder = VarBuilder::from_varmap(&variables, DType::F32, &Device::Cpu);
    let layers = widths.windows(2).enumerate().map(|(at, pair)| candle_nn::linear(pair[0], pair[1], builder.pp(at)));
    let layers = layers.collect::<Result<Vec<_>>>()?;
    let normal = |width| Tensor::randn(0f32, 1.0, (batch, width), &Device::Cpu);
    let (x, y) = (normal(widths[0])?, normal(widths[widths.len() - 1])?);
    match task {
        Task::Predict => {
            let detached = |layer: &Linear| Linear::new(layer.weight().detach(), layer.bias().map(Tensor::detach));
            let layers: Vec<_> = layers.iter().map(detached).collect();
            infallible(move || forward(&layers, &x, task).map(|output| drop(std::hint::black_box(output))))
        }
        Task::Regress => {
            let options = ParamsAdamW { lr: 1e-3, weight_decay: 0.0, ..ParamsAdamW::default() };
            let mut adam = AdamW::new(variables.all_vars(), options)?;
            infallible(move || adam.backward_step(&loss::mse(&forward(&layers, &x, task)?, &y)?))
        }
        // candle's own SGD has no momentum.
        Task::Classify => {
            let (classes, weights) = (y.argmax(1)?, variables.all_vars());
            let mut velocities = weights.iter().map(|weight| weight.zeros_like()).collect::<Result<Vec<_>>>()?;
            infallible(move || {
                let gradients = loss::cross_entropy(&forward(&layers, &x, task)?, &classes)?.backward()?;
                for (weight, velocity) in weights.iter().zip(&mut velocities) {
                    let gradient = gradients.get(weight).expect("every weight has a gradient").detach();
                    *velocity = ((&*velocity * 0.9)? + &gradient)?;
                    weight.set(&weight.detach().sub(&(((&*velocity * 0.9)? + gradient)? * 1e-2)?)?)?;
                }
                Ok(())
            })
        }
    }
}
