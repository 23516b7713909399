//! A step in burn, on its `flex` backend.

use crate::{Step, Task, Workload};
use burn::module::Module;
use burn::nn::loss::{CrossEntropyLossConfig, MseLoss, Reduction};
use burn::nn::{Linear, LinearConfig};
use burn::optim::momentum::MomentumConfig;
use burn::optim::{AdamConfig, GradientsParams, SgdConfig};
use burn::tensor::activation::{leaky_relu, relu};
use burn::tensor::{Device, Distribution, Int, Tensor};

#[derive(Module, Debug)]
struct Perceptron {
    layers: Vec<Linear>,
}

impl Perceptron {
    fn forward(&self, x: Tensor<2>, task: Task) -> Tensor<2> {
        let activate = |h| if task == Task::Classify { leaky_relu(h, 0.01) } else { relu(h) };
        self.layers[1..].iter().fold(self.layers[0].forward(x), |h, layer| layer.forward(activate(h)))
    }
}

pub fn step(&Workload { batch, widths, task }: &Workload) -> Step {
    let device = if task == Task::Predict { Device::flex() } else { Device::flex().autodiff() };
    let layers = widths.windows(2).map(|pair| LinearConfig::new(pair[0], pair[1]).init(&device)).collect();
    let (net, outputs) = (Perceptron { layers }, widths[widths.len() - 1]);
    let normal = |width| Tensor::<2>::random([batch, width], Distribution::Normal(0.0, 1.0), &device);
    let (x, y) = (normal(widths[0]), normal(outputs));
    if task == Task::Predict {
        return Box::new(move || drop(std::hint::black_box(net.forward(x.clone(), task))));
    }

    let classes: Tensor<1, Int> = y.clone().argmax(1).reshape([batch]);
    let cross_entropy = CrossEntropyLossConfig::new().init(&device);
    let nesterov = MomentumConfig::new().with_momentum(0.9).with_dampening(0.0).with_nesterov(true);
    let (mut optimizer, rate) = match task {
        Task::Classify => (SgdConfig::new().with_momentum(Some(nesterov)).init(), 1e-2),
        _ => (AdamConfig::new().with_epsilon(1e-8).init(), 1e-3),
    };
    let mut current = Some(net);
    Box::new(move || {
        let net = current.take().expect("each step puts it back");
        let output = net.forward(x.clone(), task);
        let loss = match task {
            Task::Classify => cross_entropy.forward(output, classes.clone()),
            _ => MseLoss::new().forward(output, y.clone(), Reduction::Mean),
        };
        let gradients = GradientsParams::from_grads(loss.backward(), &net);
        current = Some(optimizer.step(rate, net, gradients));
    })
}
