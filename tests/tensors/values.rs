//! Making, reading, printing and saving tensors, and what a mistake says.

use crate::common::{Scratch, assert_close, assert_error, on_every_device};
use soklyn::Result;
use soklyn::prelude::*;

on_every_device!(constructors, random_values_are_the_cpu_s, batches_and_devices, an_index_out_of_range_is_an_error);

fn constructors(device: &Device) -> Result<()> {
    assert_eq!(Tensor::eye(device, 2).to_vec()?, [1.0, 0.0, 0.0, 1.0]);
    assert_eq!(Tensor::linspace(device, -1.0, 1.0, 5).to_vec()?, [-1.0, -0.5, 0.0, 0.5, 1.0]);
    let mut x = Tensor::arange(device, 3) + Tensor::ones(device, &[2, 1]);
    x *= 2.0;
    x -= &Tensor::full(device, &[], 1.0);
    assert_eq!((12.0 / -&x).to_vec()?, [-12.0, -4.0, -2.4, -12.0, -4.0, -2.4]);
    assert_eq!(x.argmax_all().to_indices()?, [2]);
    Ok(())
}

fn random_values_are_the_cpu_s(device: &Device) -> Result<()> {
    let uniform = |device: &Device, seed| Tensor::uniform(device, &[40, 100], seed);
    assert_eq!(uniform(device, 1).to_vec()?, uniform(&Device::cpu(), 1).to_vec()?);
    assert_ne!(uniform(device, 1).to_vec()?, uniform(device, 2).to_vec()?);
    let (flat, bell) = (uniform(device, 1), Tensor::normal(device, &[40, 100], 1));
    let moments = Tensor::stack(&[flat.mean_all(), flat.var_all(), bell.mean_all(), bell.std_all()], 0);
    assert_close("moments", &moments.to_vec()?, &[0.5, 1.0 / 12.0, 0.0, 1.0], 0.04);
    Ok(())
}

fn batches_and_devices(device: &Device) -> Result<()> {
    let mut batch = Batch::<4, D1<2>>::from_slice(device, &[1.0, 2.0, 3.0, 4.0])?;
    let doubled = batch.to_tensor() * 2.0;
    batch.write(&[0.0, 0.0])?;
    assert_eq!(doubled.to_device(&Device::cpu())?.to_vec()?, [2.0, 4.0, 6.0, 8.0]);
    let back: Batch<4, D1<2>> = doubled.transpose(0, 1).to_batch()?;
    assert_eq!(back.to_vec()?, [2.0, 6.0, 4.0, 8.0]);
    assert_error(doubled.to_batch::<1, D1<2>, f32>(), &["[2, 2]", "up to 1 samples"]);
    if *device != Device::cpu() {
        assert_error((doubled + Tensor::ones(&Device::cpu(), &[2])).to_vec(), &["values.rs:", "cpu", &device.name()]);
    }
    Ok(())
}

fn an_index_out_of_range_is_an_error(device: &Device) -> Result<()> {
    let (table, line) = (Tensor::arange(device, 3), line!() + 1);
    let picked = table.index_select(0, &Tensor::from_slice(device, &[2], &[1u32, 3])?);
    assert_error((picked + 1.0).to_vec(), &[&format!("values.rs:{line}"), "out of range"]);
    Ok(())
}

#[test]
fn the_first_mistake_travels_with_its_place() {
    let x = Tensor::zeros(&Device::cpu(), &[2, 3]);
    let (wrong, line) = (&x + x.transpose(0, 1), line!());
    let later = wrong.sum(&[7]).matmul(&x).grad(&x);
    assert_error(later.item(), &[&format!("values.rs:{line}: add"), "[2, 3] and [3, 2]"]);
    assert_error(x.sum(&[-3]).to_vec(), &["sum", "[2, 3]", "no axis -3"]);
    assert_error(x.reshape(&[4, 2]).to_vec(), &["[2, 3]", "[4, 2]"]);
    assert_error(x.narrow(1, 2, usize::MAX).to_vec(), &["axis 1 of [2, 3]"]);
    assert_error(x.expand(&[1 << 20, 1 << 20, 2, 3]).to_vec(), &["more than 2147483647"]);
    assert_error(x.reshape(&[1, 1, 1, 1, 1, 1, 1, 2, 3]).to_vec(), &["at most 8 axes"]);
    assert_error(x.item(), &["6 elements, not 1"]);
    assert_error(x.argmax(0).to_vec(), &["to_indices"]);
    assert_error(x.argmax(0).exp().to_vec(), &["exp needs f32"]);
    assert_error(x.split(1, [1, 1])[0].to_vec(), &["[1, 1]", "[2, 3]"]);
    assert_error(x.chunks(1, 0).next().unwrap().to_vec(), &["0..0"]);
    assert_error(x.windows(1, 4).next().unwrap().to_vec(), &["0..4"]);
    assert_error(x.iter_axis(2).next().unwrap().to_vec(), &["no axis 2"]);
    assert_error(Tensor::stack(&[] as &[Tensor], 0).to_vec(), &["empty"]);
    assert_error(Tensor::zeros(&Device::cpu(), &[0]).to_vec(), &["empty"]);
    assert_error(Tensor::from_slice(&Device::cpu(), &[2, 2], &[1.0]), &["takes 4 values, not 1"]);
}

#[test]
fn pieces() -> Result<()> {
    let x = Tensor::arange(&Device::cpu(), 5);
    let read = |pieces: Vec<Tensor>| pieces.iter().map(Tensor::to_vec).collect::<Result<Vec<_>>>();
    assert_eq!(read(x.chunks(0, 2).collect())?, [vec![0.0, 1.0], vec![2.0, 3.0], vec![4.0]]);
    assert_eq!(read(x.windows(-1, 4).rev().collect())?, [[1.0, 2.0, 3.0, 4.0], [0.0, 1.0, 2.0, 3.0]]);
    assert_eq!(read(x.split(0, [1, 4]).into())?, [vec![0.0], vec![1.0, 2.0, 3.0, 4.0]]);
    assert_eq!(x.iter_axis(0).map(|x| x.rank()).collect::<Vec<_>>(), [0; 5]);
    Ok(())
}

#[test]
fn display() {
    let x = Tensor::arange(&Device::cpu(), 4).reshape(&[2, 2]) * 5.0;
    assert_eq!(format!("{x:.1}"), "[[ 0.0,  5.0],\n [10.0, 15.0]]");
    assert_eq!(x.sum_all().to_string(), "30.0000");
    assert_eq!(Tensor::arange(&Device::cpu(), 2000).to_u32().to_string(), "[   0,    1,    2, ..., 1997, 1998, 1999]");
    assert!(x.squeeze(0).to_string().starts_with("<error: tests/tensors/values.rs:"));
}

#[test]
fn safetensors_keep_shapes_and_types() -> Result<()> {
    let (device, folder) = (Device::cpu(), Scratch::new());
    let x = Tensor::normal(&device, &[3, 2], 5).transpose(0, 1);
    Weights::default().with_tensor("x", &x)?.with_tensor("best", &x.argmax(1))?.save(folder.join("x.safetensors"))?;
    let file = Weights::open(folder.join("x.safetensors"))?;
    assert_eq!(file.shape("x"), Some(&[2, 3][..]));
    assert_eq!(file.to_tensor(&device, "x")?.to_vec()?, x.to_vec()?);
    assert_eq!(file.to_tensor(&device, "best")?.to_indices()?, x.argmax(1).to_indices()?);
    assert_error(file.to_tensor(&device, "y"), &["`y`", "`best`"]);
    Ok(())
}

#[cfg(feature = "serde")]
#[test]
fn json() -> Result<()> {
    let text = r#"{"f32":{"shape":[1,2],"values":[0.5,-1.0]}}"#;
    let x: Tensor = serde_json::from_str(text).unwrap();
    assert_eq!((x.shape(), x.to_vec()?), (&[1, 2][..], vec![0.5, -1.0]));
    assert_eq!(serde_json::to_string(&x).unwrap(), text);
    assert!(serde_json::from_str::<Tensor>(&text.replace("[1,2]", "[3]")).unwrap_err().to_string().contains("takes 3"));
    Ok(())
}
