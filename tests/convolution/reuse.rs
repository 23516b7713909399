//! Filters and signals that stay on a device between calls.

use crate::common::on_every_device;
use soklyn::convolution::{Convolution, Layout, Signal};
use soklyn::{Device, Result};

on_every_device!(signals_are_rewritten_and_chained, filters_serve_many_shapes);

fn signals_are_rewritten_and_chained(device: &Device) -> Result<()> {
    let mut differences = Convolution::new([1, 1, 1, 2]).pads(0, 1, 0, 0).filters(device, &[-1.0, 1.0], None)?;
    let mut first = Signal::zeros(device, Layout::Nhwc, [1, 1, 4, 1])?;
    let mut second = Signal::zeros(device, Layout::Nhwc, [1, 1, 4, 1])?;
    for scale in [1.0, 3.0] {
        first.write(&[1.0, 4.0, 9.0, 16.0].map(|x| x * scale))?;
        differences.apply_into(&first, &mut second)?;
        differences.apply_into(&second, &mut first)?;
        let mut values = [0.0; 4];
        first.read(&mut values)?;
        assert_eq!(values, [1.0, 2.0, 2.0, 2.0].map(|x| x * scale));
    }
    Ok(())
}

fn filters_serve_many_shapes(device: &Device) -> Result<()> {
    let mut doubling = Convolution::new([1, 1, 1, 1]).filters(device, &[2.0], Some(&[1.0]))?;
    for width in [1, 2, 1, 3, 4, 5, 2, 1] {
        let signal = Signal::from_slice(device, Layout::Nchw, [1, 1, 1, width], &vec![width as f32; width])?;
        assert_eq!(doubling.apply(&signal)?.to_vec()?, vec![2.0 * width as f32 + 1.0; width]);
    }
    Ok(())
}

#[cfg(feature = "ndarray")]
#[test]
fn arrays_convert_whatever_their_strides() -> Result<()> {
    let array = ndarray::Array4::from_shape_fn((2, 3, 4, 5), |(n, c, y, x)| (((n * 3 + c) * 4 + y) * 5 + x) as f32);
    let channels_last = array.view().permuted_axes([0, 2, 3, 1]);
    let mut sums = Convolution::new([1, 3, 1, 1]).filters(&Device::cpu(), &[1.0; 3], None)?;
    for (layout, view, axis) in [(Layout::Nchw, array.view(), 1), (Layout::Nhwc, channels_last, 3)] {
        let output = sums.apply(&Signal::from_array(&Device::cpu(), layout, view)?)?.to_array()?;
        assert_eq!(output, view.sum_axis(ndarray::Axis(axis)).insert_axis(ndarray::Axis(axis)));
    }
    Ok(())
}
