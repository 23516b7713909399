//! Batches, and what `forward` makes of them.

use crate::common::{Random, assert_close, assert_error, assert_same_bits, on_every_device};
use soklyn::Result;
use soklyn::prelude::*;

network! {
    struct Net: [3] -> [2] { Dense(5), Tanh, Dense(2) }
    struct Sum: (a: [2], b: [2]) -> [2] { from a, Add(b) }
}

on_every_device!(a_refused_write_changes_nothing, a_short_batch_gives_what_its_rows_alone_would);

fn a_refused_write_changes_nothing(device: &Device) -> Result<()> {
    let mut batch = Batch::<2, D1<3>, u32>::from_slice(device, &[1, 2, 3])?;
    assert_error(batch.write(&[]), &["empty", "at least one row"]);
    assert_error(batch.write(&[0; 4]), &["4 values", "[3] u32"]);
    assert_error(batch.write(&[0; 9]), &["3 samples", "at most 2"]);
    assert_error(batch.read(&mut [0; 6]), &["room for 6", "holds 3"]);
    assert_eq!((batch.len(), batch.to_vec()?), (1, vec![1, 2, 3]));
    Ok(())
}

fn a_short_batch_gives_what_its_rows_alone_would(device: &Device) -> Result<()> {
    let (net, values) = (Net::new(device, 1)?, Random(1).floats(6));
    let mut long = Batch::<7, D1<3>>::from_slice(device, &[f32::NAN; 21])?;
    long.write(&values)?;
    let alone = net.forward(&Batch::<2, D1<3>>::from_slice(device, &values)?)?;
    assert_close("two of seven rows", &net.forward(&long)?.to_vec()?, &alone.to_vec()?, 1e-6);
    Ok(())
}

#[test]
fn a_batch_of_an_impossible_size_is_refused() {
    let device = Device::cpu();
    assert_error(Batch::<0, D1<3>>::new(&device), &["0 samples", "at least 1"]);
    assert_error(Batch::<3, D2<4, 0>>::new(&device), &["[4, 0]"]);
    assert_error(Batch::<{ usize::MAX }, D2<4, 4>>::new(&device), &["the most that a kernel indexes"]);
}

#[test]
fn forward_refuses_empty_and_unequal_batches() -> Result<()> {
    let device = Device::cpu();
    let (net, mut a) = (Sum::new(&device, 0)?, Batch::<4, D1<2>>::new(&device)?);
    let b = Batch::<4, D1<2>>::from_slice(&device, &[1.0, 2.0])?;
    assert_error(net.forward((&a, &b)), &["no rows"]);
    a.write(&[0.0; 4])?;
    assert_error(net.forward((&a, &b)), &["2 rows", "another has 1"]);
    assert_eq!(net.forward((&b, &b))?.to_vec()?, [2.0, 4.0]);
    Ok(())
}

#[test]
fn forward_leaves_earlier_results_alone_and_sees_new_parameters() -> Result<()> {
    let device = Device::cpu();
    let net = Net::new(&device, 1)?;
    let (copy, x) = (net.duplicate()?, Batch::<2, D1<3>>::from_slice(&device, &Random(2).floats(6))?);
    let before = net.forward(&x)?;
    net.params().set("2.weight", &[0.0; 10])?;
    net.params().set("2.bias", &[3.0, 4.0])?;
    assert_eq!(net.forward(&x)?.to_vec()?, [3.0, 4.0, 3.0, 4.0]);
    assert_same_bits("the earlier result", &before.to_vec()?, &copy.forward(&x)?.to_vec()?);
    Ok(())
}

#[test]
fn threads_share_one_network() -> Result<()> {
    let device = Device::cpu();
    let net = Net::new(&device, 1)?;
    let predict = |seed| net.forward(&Batch::<2, D1<3>>::from_slice(&device, &Random(seed).floats(6))?)?.to_vec();
    let expected = (0..4).map(predict).collect::<Result<Vec<_>>>()?;
    std::thread::scope(|scope| {
        for (seed, expected) in (0..).zip(&expected) {
            scope.spawn(move || (0..50).for_each(|_| assert_same_bits("a row", &predict(seed).unwrap(), expected)));
        }
    });
    Ok(())
}
