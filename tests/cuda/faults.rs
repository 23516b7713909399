//! Failures of the driver become errors, leak nothing, and leave the device usable.

use crate::common::{assert_error, assert_same_bits};
use crate::simulator::{counter, fail_allocation, fail_launch, reset_counters};
use crate::{ROWS, Small, batch, train, weights};
use soklyn::prelude::*;
use soklyn::{ErrorKind, Result};

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn any_allocation_may_fail() -> Result<()> {
    let device = Device::cuda(0)?;
    let expected = train(&device)?;
    reset_counters();
    let held = counter("live_bytes");
    train(&device)?;
    let allocations = counter("allocations");
    assert!(allocations > 5);
    for failing in 1..=allocations {
        fail_allocation(failing);
        let error = assert_error(train(&device), &["cuda:0", "needed", "free"]);
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert_eq!(counter("live_bytes"), held, "allocation {failing} left memory behind");
    }
    assert_same_bits("the weights", &train(&device)?, &expected);
    Ok(())
}

#[test]
#[ignore = "needs a GPU or scripts/with-gpu-sim"]
fn a_batch_beyond_the_memory_says_what_is_needed_and_free() -> Result<()> {
    let error = assert_error(
        soklyn_runtime::device::Buffer::new(&Device::cuda(0)?, 4_000_000_000_000),
        &["4000.0 GB needed", "GB free"],
    );
    assert_eq!(error.kind(), ErrorKind::OutOfMemory);
    Ok(())
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn a_failed_launch_changes_nothing() -> Result<()> {
    let device = Device::cuda(0)?;
    let (net, (x, y)) = (Small::new(&device, 1)?, batch(&device, 2, ROWS)?);
    let mut trainer = Trainer::new(&net, CrossEntropy, Sgd(0.5))?;
    for _ in 0..2 {
        fail_launch(1);
        let error = assert_error(trainer.step(&x, &y), &["cuGraphLaunch", "CUDA_ERROR_"]);
        assert_eq!(error.kind(), ErrorKind::Device);
        trainer.step(&x, &y)?;
    }
    assert_same_bits("the weights", &weights(&net)?, &train(&device)?);
    Ok(())
}
