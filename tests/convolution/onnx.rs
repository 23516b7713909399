//! ONNX Runtime's results, which `make_values.py` wrote.

use crate::common::{assert_close, on_every_device};
use crate::convolve;
use safetensors::SafeTensors;
use soklyn::convolution::{Convolution, Layout, Quantization};
use soklyn::{Device, Result};

on_every_device!(floats_match_conv, bytes_match_qlinear_conv);

struct Case(&'static str);

const CASES: [Case; 4] = [Case("plain"), Case("strided"), Case("grouped"), Case("depthwise")];

impl Case {
    fn tensor(&self, name: &str) -> safetensors::tensor::TensorView<'static> {
        let file = SafeTensors::deserialize(include_bytes!("onnx_runtime.safetensors")).unwrap();
        file.tensor(&format!("{}.{name}", self.0)).unwrap()
    }

    fn values<T: bytemuck::Pod>(&self, name: &str) -> Vec<T> {
        bytemuck::pod_collect_to_vec(self.tensor(name).data())
    }

    fn shape(&self, name: &str) -> [usize; 4] {
        self.tensor(name).shape().try_into().unwrap()
    }

    fn convolution(&self) -> Convolution {
        let g: Vec<usize> = self.values::<i32>("geometry").into_iter().map(|size| size as usize).collect();
        let strided = Convolution::new(self.shape("filters")).stride_hw(g[0], g[1]);
        strided.pads(g[2], g[3], g[4], g[5]).dilation_hw(g[6], g[7]).groups(g[8])
    }
}

fn floats_match_conv(device: &Device) -> Result<()> {
    for case in CASES {
        let floats = |name| case.values::<i8>(name).into_iter().map(|x| f32::from(x) / 128.0).collect::<Vec<_>>();
        let bias: Vec<f32> = case.values::<i32>("bias").into_iter().map(|x| x as f32 / 128.0).collect();
        let mut filters = case.convolution().filters(device, &floats("filters"), Some(&bias))?;
        for layout in [Layout::Nchw, Layout::Nhwc] {
            let (shape, output) = convolve(&mut filters, layout, case.shape("signal"), &floats("signal"))?;
            assert_eq!(shape, case.shape("float_output"));
            assert_close(&format!("{} in {layout}", case.0), &output, &case.values("float_output"), 5e-5);
        }
    }
    Ok(())
}

fn bytes_match_qlinear_conv(device: &Device) -> Result<()> {
    for case in CASES {
        let (scales, zeros) = (case.values::<f32>("scales"), case.values::<i8>("zero_points"));
        let quantization = Quantization::new()
            .signal(scales[0], zeros[0])
            .filters(&case.values("filter_scales"), &zeros[1..2])
            .output(scales[1], zeros[2]);
        let (values, bias) = (case.values("filters"), case.values("bias"));
        let mut filters = case.convolution().quantized_filters(device, &values, Some(&bias), &quantization)?;
        for layout in [Layout::Nchw, Layout::Nhwc] {
            let (shape, output) = convolve(&mut filters, layout, case.shape("signal"), &case.values("signal"))?;
            assert_eq!(shape, case.shape("quantized_output"));
            assert_eq!(output, case.values::<i8>("quantized_output"), "{} in {layout}", case.0);
        }
    }
    Ok(())
}
