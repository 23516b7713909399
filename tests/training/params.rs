//! Selecting, reading and writing parameters, and their first values.

use crate::common::{assert_close, assert_error, assert_same_bits, on_every_device};
use crate::support::{Small, Stateful, flat};
use soklyn::Result;
use soklyn::prelude::*;

fn names(params: &Params) -> Vec<&str> {
    params.names().collect()
}

#[test]
fn selections_follow_whole_segments() -> Result<()> {
    network! { struct Net: [2] -> [2] { head: { Dense(2), LayerNorm }, head2: Dense(2).bias(false) } }
    let all = Net::new(&Device::cpu(), 0)?.params();
    assert_eq!(names(&all.under("head")?), ["0.weight", "0.bias", "1.weight", "1.bias"]);
    assert_eq!(names(&all.under("head.1.")?.prefixed("norm")), ["norm.weight", "norm.bias"]);
    assert_eq!(names(&all.except("head")?), ["head2.weight"]);
    assert_eq!(names(&all.except("head.0.weight")?.except("head.1")?), ["head.0.bias", "head2.weight"]);
    let biases = all.filter(|name| name.ends_with("bias"));
    assert_eq!(names(&all.norms().and(&biases)), ["head.1.weight", "head.1.bias", "head.0.bias"]);
    assert_error(all.under("hea"), &["`hea`", "`head.0.weight`"]);
    assert_error(all.except("tail"), &["`tail`"]);
    assert_error(all.get("weight"), &["`weight`", "`head2.weight`"]);
    assert_error(all.set("head2.weight", &[1.0]), &["[2, 2]", "4 values, not 1"]);
    assert_error(Params::new(&Device::cpu(), "a", &[2, 3], &[1.0]), &["6 values, not 1"]);
    assert_error(Params::new(&Device::cpu(), "a", &[0], &[]), &["empty"]);
    assert_error(Params::new(&Device::cpu(), "a", &[usize::MAX, 2], &[]), &["elements"]);
    Ok(())
}

#[derive(Clone, Copy)]
struct Rotated;

impl Rotated {
    const fn trace(self, x: Value) -> Value {
        x.add(x.declare(Param::new("cube", &[2, 3, 4], Init::Default).stored(&[2, 0, 1])))
    }
}

fn the_stored_layout_never_shows(device: &Device) -> Result<()> {
    network! { struct Net: [2, 3, 4] -> [2, 3, 4] { only: Rotated } }
    let (net, values) = (Net::new(device, 0)?, (0..24).map(|value| value as f32).collect::<Vec<_>>());
    let plain = Params::new(device, "only.cube", &[2, 3, 4], &values)?;
    net.params().copy_from(&plain)?;
    assert_eq!(net.forward(&Batch::<1, _>::from_slice(device, &[0.0; 24])?)?.to_vec()?, values);
    assert_eq!(net.params().get("only.cube")?, values);
    assert_eq!(net.to_bytes()?, plain.to_weights()?.to_bytes());
    Ok(())
}

fn copying_and_blending(device: &Device) -> Result<()> {
    let [a, b, c, d] = [1, 2, 3, 4].map(|seed| Stateful::new(device, seed).unwrap().params());
    b.set("norm.num_batches_tracked", &[7.0])?;
    let (start, end) = (flat(&a)?, flat(&b)?);
    a.lerp(&b, 0.25)?;
    let blend = |(&start, &end): (&f32, &f32)| if end == 7.0 { end } else { start + 0.25 * (end - start) };
    assert_close("lerp", &flat(&a)?, &start.iter().zip(&end).map(blend).collect::<Vec<_>>(), 1e-6);

    // Equal names pair up in order.
    a.and(&c).copy_from(&b.and(&d))?;
    assert_same_bits("copies", &[flat(&a)?, flat(&c)?].concat(), &[flat(&b)?, flat(&d)?].concat());
    assert_error(a.and(&c).get("head.bias"), &["several", "prefixed"]);
    assert_error(a.and(&c).to_weights(), &["several", "prefixed"]);

    assert_error(a.copy_from(&d.except("head")?), &["no `head.weight`"]);
    assert_error(a.under("head")?.lerp(&d.under("first")?, 0.5), &["[3, 9]", "[9, 6]"]);
    assert_error(a.lerp(&d, f32::NAN), &["NaN"]);
    assert_same_bits("after errors", &flat(&a)?, &end);
    Ok(())
}

fn a_seed_gives_the_cpus_values(device: &Device) -> Result<()> {
    let net = Small::new(device, 5)?;
    assert_eq!(net.to_bytes()?, Small::new(&Device::cpu(), 5)?.to_bytes()?);
    let other = Small::new(&Device::cpu(), 5 + (1 << 32))?;
    assert_ne!(net.to_bytes()?, other.to_bytes()?);
    net.params().copy_from(&other.params())?;
    assert_eq!(net.to_bytes()?, other.to_bytes()?);
    Ok(())
}

on_every_device!(the_stored_layout_never_shows, copying_and_blending, a_seed_gives_the_cpus_values);

network! {
    struct Drawn(init: Init = Init::Default, out: usize = 100): [200] -> [1] { drawn: Dense(out).init(init), Dense(1) }
}

fn drawn(init: Init, out: usize) -> Result<Vec<f32>> {
    Drawn::with(&Device::cpu(), 9, init, out)?.params().get("drawn.weight")
}

#[test]
fn initialisers_have_pytorchs_spread() -> Result<()> {
    let (uniform, normal) = (1.8, 3.0);
    let cases = [
        (Init::Default, (1.0f32 / 600.0).sqrt(), uniform),
        (Init::FanIn(12), 1.0 / 6.0, uniform),
        (Init::Uniform(3.0), 3f32.sqrt(), uniform),
        (Init::Normal(0.02), 0.02, normal),
        (Init::HeUniform(2.0), 0.2, uniform),
        (Init::HeNormal(1.0), 0.1, normal),
        (Init::XavierUniform(1.0), (2.0f32 / 300.0).sqrt(), uniform),
        (Init::XavierNormal(3.0), 3.0 * (2.0f32 / 300.0).sqrt(), normal),
    ];
    for (init, deviation, kurtosis) in cases {
        let values = drawn(init, 100)?;
        let moment = |power| values.iter().map(|value| (value / deviation).powi(power)).sum::<f32>() / 20_000.0;
        assert_close(&format!("{init:?}"), &[moment(1), moment(2), moment(4) / kurtosis], &[0.0, 1.0, 1.0], 0.03);
    }
    assert_eq!(drawn(Init::Constant(0.5), 2)?, [0.5; 400]);
    assert_error(drawn(Init::Normal(f32::NAN), 2), &["drawn"]);
    Ok(())
}

#[test]
fn orthogonal_rows_or_columns() -> Result<()> {
    for (out, vectors, step, length, stride) in [(7, 7, 200, 200, 1), (210, 200, 1, 210, 200)] {
        let weight = drawn(Init::Orthogonal(2.0), out)?;
        let dot = |a: usize, b: usize| {
            (0..length).map(|at| weight[a * step + at * stride] * weight[b * step + at * stride]).sum()
        };
        let last = vectors - 1;
        assert_close(
            "products",
            &[dot(0, 0), dot(last, last), dot(0, last), dot(last - 1, last)],
            &[4.0, 4.0, 0.0, 0.0],
            1e-5,
        );
    }
    Ok(())
}
