//! Bad input.

use crate::common::assert_error;
use soklyn::convolution::{Convolution, Filters, Layout, Quantization, Signal};
use soklyn::{Device, Result};

const SMALL: Convolution = Convolution::new([4, 2, 3, 3]);

fn floats(convolution: Convolution) -> Result<Filters> {
    convolution.filters(&Device::cpu(), &[0.0; 72], None)
}

fn bytes(quantization: Quantization) -> Result<Filters<i8>> {
    SMALL.quantized_filters(&Device::cpu(), &[1; 72], None, &quantization)
}

#[test]
fn filters_must_be_well_formed() {
    assert_error(floats(Convolution::new([4, 2, 3, 2])), &["[4, 2, 3, 2]", "need 48 values, not 72"]);
    assert_error(floats(Convolution::new([4, 0, 3, 3])), &["filters", "empty"]);
    assert_error(floats(Convolution::new([usize::MAX; 4])), &["more than 2147483647"]);
    assert_error(floats(SMALL.groups(3)), &["4 filters", "3 groups"]);
    assert_error(floats(SMALL.groups(0)), &["0 groups"]);
    assert_error(floats(SMALL.stride_hw(1, 0)), &["stride is 1x0"]);
    assert_error(floats(SMALL.dilation(0)), &["dilation is 0x0"]);
    assert_error(SMALL.filters(&Device::cpu(), &[0.0; 72], Some(&[0.0; 3])), &["4 filters", "bias", "not 3"]);
}

#[test]
fn filters_must_fit_the_signal() -> Result<()> {
    let apply = |convolution, layout, shape| floats(convolution)?.apply(&Signal::zeros(&Device::cpu(), layout, shape)?);
    assert_error(apply(SMALL, Layout::Nhwc, [1, 2, 5, 5]), &["read 2 channels", "NHWC", "has 5"]);
    assert_error(apply(SMALL.groups(2), Layout::Nchw, [1, 2, 5, 5]), &["in 2 groups read 4 channels", "has 2"]);
    assert_error(apply(SMALL, Layout::Nchw, [1, 2, 2, 9]), &["3x3 kernel", "2x9 image"]);
    assert_error(apply(SMALL.dilation(3), Layout::Nchw, [1, 2, 5, 5]), &["7x7 when dilated"]);
    assert_error(apply(SMALL.padding(1 << 20), Layout::Nchw, [1, 2, 5, 5]), &["an output", "more than"]);
    assert_error(apply(SMALL.padding(usize::MAX), Layout::Nchw, [1, 2, 5, 5]), &["padded size"]);
    let signal = Signal::zeros(&Device::cpu(), Layout::Nchw, [1, 3, 5, 5])?;
    assert_error(bytes(Quantization::new())?.apply(&signal), &["read 2 channels", "has 3"]);
    Ok(())
}

#[test]
fn signals_must_have_their_shape() -> Result<()> {
    let device = Device::cpu();
    assert_error(Signal::<f32>::zeros(&device, Layout::Nchw, [0, 2, 5, 5]), &["empty"]);
    assert_error(Signal::<i8>::zeros(&device, Layout::Nchw, [1 << 20; 4]), &["more than"]);
    assert_error(Signal::from_slice(&device, Layout::Nchw, [1, 2, 5, 5], &[0.0; 49]), &["50 values", "has 49"]);
    let mut signal = Signal::zeros(&device, Layout::Nchw, [1, 2, 5, 5])?;
    assert_error(signal.write(&[0.0; 51]), &["50 values", "has 51"]);
    assert_error(signal.read(&mut []), &["50 values", "has 0"]);

    let mut output = Signal::from_slice(&device, Layout::Nhwc, [1, 4, 3, 3], &[7.0; 36])?;
    assert_error(floats(SMALL)?.apply_into(&signal, &mut output), &["NCHW of shape [1, 4, 3, 3]", "output is NHWC"]);
    assert_eq!(output.to_vec()?, [7.0; 36]);
    Ok(())
}

#[test]
fn scales_must_be_usable() {
    let plain = Quantization::new;
    assert_error(bytes(plain().signal(0.0, 0)), &["scale of the signal is 0"]);
    assert_error(bytes(plain().output(f32::NAN, 0)), &["scale of the output is NaN"]);
    assert_error(bytes(plain().filters(&[1.0, 1.0, -1.0, 1.0], &[0])), &["scale of a filter is -1"]);
    assert_error(bytes(plain().filters(&[1.0; 3], &[0])), &["4 filters", "3 scales"]);
    assert_error(bytes(plain().filters(&[1.0], &[])), &["4 filters", "0 zero points"]);
    assert_error(bytes(plain().signal(1e30, 0).output(1e-30, 0)), &["too large"]);
}

#[test]
fn an_accumulator_must_not_be_able_to_overflow() -> Result<()> {
    let device = Device::cpu();
    let extreme = Quantization::new().signal(1.0, -128).filters(&[1.0], &[-128]).output(2e7, 0);
    let filters = |depth: usize, bias: i32| {
        Convolution::new([1, depth, 1, 1]).quantized_filters(&device, &vec![127; depth], Some(&[bias]), &extreme)
    };
    // 33,025 terms of 255 * 255 are 33,022 short of the largest i32.
    assert_error(filters(33_026, 0), &["filter 0", "2147515650", "overflow"]);
    assert_error(filters(33_025, 33_023), &["bias of 33023", "2147483648"]);
    let signal = Signal::from_slice(&device, Layout::Nhwc, [1, 1, 1, 33_025], &[127; 33_025])?;
    assert_eq!(filters(33_025, 33_022)?.apply(&signal)?.to_vec()?, [107]);
    Ok(())
}

mod opencl {
    use super::*;

    #[test]
    #[ignore = "needs an OpenCL device, such as PoCL"]
    fn devices_must_not_mix() -> Result<()> {
        let signal = Signal::zeros(&Device::opencl(0)?, Layout::Nchw, [1, 2, 5, 5])?;
        assert_error(floats(SMALL)?.apply(&signal), &["cpu", "opencl:0", "one device"]);
        Ok(())
    }
}
