//! Metrics of a network that changes nothing, so that its outputs are the inputs written here.
//!
//! The expected values are those of the examples in scikit-learn's documentation of the functions named.

use crate::assert_error;
use soklyn::fit::Scores;
use soklyn::prelude::*;
use soklyn::{Dims, Element};

network! {
    struct Same<const W: usize>: [W] -> [W] { Unchanged }
    struct Grid: [2, 3] -> [2, 3] { Unchanged }
}

#[derive(Clone, Copy)]
struct Unchanged;

impl Unchanged {
    const fn trace(self, x: Value) -> Value {
        x.mul(x.param("gain", &[1], Init::Constant(1.0)))
    }
}

fn scores<M, S: Dims, R: Dims, U: Element>(
    loss: impl Loss<Sample<S>, Target = Sample<R, U>>,
    outputs: &[f32],
    targets: &[U],
    classes: &[&str],
) -> soklyn::Result<Scores>
where
    M: Network<Input = Sample<S>, Output = Sample<S>>,
{
    let rows = outputs.len() / S::DIMS.iter().product::<usize>();
    let inputs = Array::new(&[rows, outputs.len() / rows], outputs.to_vec())?;
    let data = Pairs::new(inputs, Array::new(&[rows, targets.len() / rows], targets.to_vec())?)?;
    let mut loader = Loader::in_order(&Device::cpu(), data.with_classes(classes.iter().copied()))?;
    Trainer::<3, M, _>::new(&M::new(&Device::cpu(), 0)?, loss, Sgd(0.0))?.score(&mut loader)
}

#[track_caller]
fn assert_metric(scores: &Scores, metric: Metric, expected: f64) {
    let found = scores.get(metric).unwrap();
    assert!((found - expected).abs() < 1e-5, "{metric} is {found}, not {expected}");
}

/// `top_k_accuracy_score`'s example.
pub fn three_classes(names: &[&str]) -> soklyn::Result<Scores> {
    let logits = [0.5, 0.2, 0.2, 0.3, 0.4, 0.2, 0.2, 0.4, 0.3, 0.7, 0.2, 0.1];
    scores::<Same<3>, _, _, _>(CrossEntropy, &logits, &[0, 1, 2, 2], names)
}

#[test]
fn classes_are_ranked_and_confused() {
    let scores = three_classes(&[]).unwrap();
    assert_metric(&scores, Metric::Accuracy, 0.5);
    assert_metric(&scores, Metric::TopK(2), 0.75);
    assert_metric(&scores, Metric::TopK(5), 1.0);
    let matrix = "actual \\ predicted  0  1  2\n0                   1  0  0\n1                   0  1  0\n2                   1  1  0";
    assert_eq!(scores.confusion().unwrap().to_string(), matrix);
    assert_error(scores.get(Metric::Mae), &["`mae`", "classes"]);
    assert_error(three_classes(&["a", "b"]), &["class 2", "only 2"]);
}

#[test]
fn errors_match_scikit_learn() {
    // `r2_score`, `mean_absolute_error` and `mean_squared_error`. The four rows are a full batch and a short one.
    let single = scores::<Same<1>, _, _, _>(Mse, &[2.5, 0.0, 2.0, 8.0], &[3.0, -0.5, 2.0, 7.0], &[]).unwrap();
    assert_metric(&single, Metric::R2, 0.948608);
    assert_metric(&single, Metric::Mae, 0.5);
    assert_metric(&single, Metric::Loss, 0.375);
    assert_error(single.confusion(), &["not one for classes"]);
    let (outputs, targets) = ([0.0, 2.0, -1.0, 2.0, 8.0, -5.0], [0.5, 1.0, -1.0, 1.0, 7.0, -6.0]);
    let double = scores::<Same<2>, _, _, _>(Huber(1.0), &outputs, &targets, &[]).unwrap();
    assert_metric(&double, Metric::R2, 0.936801);
    assert_metric(&double, Metric::Mae, 0.75);
}

#[test]
fn a_tables_errors_are_in_its_own_unit() {
    let table = Table::parse("prices.csv", b"x,price\n1,300\n3,100\n").unwrap();
    let data = Encoder::regression(&table, "price").unwrap().samples(&table).unwrap();
    let mut trainer = Trainer::<2, _, _>::new(&Same::<1>::new(&Device::cpu(), 0).unwrap(), Mse, Sgd(0.0)).unwrap();
    assert_metric(&trainer.score(&mut Loader::in_order(&Device::cpu(), data).unwrap()).unwrap(), Metric::Mae, 200.0);
}

#[test]
fn the_loss_decides_how_logits_are_read() {
    let accuracy = |scores: soklyn::Result<Scores>| scores.unwrap().get(Metric::Accuracy).unwrap();
    let logits = [3.0, 0.0, -1.0, -2.0, 1.0, 2.0];
    assert_eq!(accuracy(scores::<Grid, _, _, _>(CrossEntropy, &logits, &[0, 1], &[])), 0.5);
    assert_eq!(accuracy(scores::<Grid, _, _, _>(CrossEntropy.ignore(1), &logits, &[0, 1], &[])), 1.0);
    assert_eq!(accuracy(scores::<Grid, _, _, _>(CrossEntropy.channels_first(), &logits, &[0, 1, 0], &[])), 2.0 / 3.0);
    let shares = [0.6, 0.4, 0.0, 0.0, 0.1, 0.9];
    assert_eq!(accuracy(scores::<Grid, _, _, _>(SoftCrossEntropy, &logits, &shares, &[])), 1.0);
    assert_eq!(accuracy(scores::<Grid, _, _, _>(BinaryCrossEntropy, &logits, &shares, &[])), 5.0 / 6.0);
}
