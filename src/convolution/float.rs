//! The convolution of floats, which is the same graph operation that the layers use.

use super::filters::FIRST_FILTER_SLOT;
use super::{Convolution, Filters, Layout};
use soklyn_runtime::Result;
use soklyn_runtime::compile::{Options, compile};
use soklyn_runtime::device::Device;
use soklyn_runtime::graph::{Shape, Type, record};
use soklyn_runtime::program::Program;
use soklyn_runtime::scalar::DType;

impl Convolution {
    /// Puts filters on a device: their values in row-major order, and perhaps a bias for each.
    pub fn filters(self, device: &Device, values: &[f32], bias: Option<&[f32]>) -> Result<Filters> {
        self.check_lengths(values.len(), bias.map(<[f32]>::len))?;
        Filters::new(device, self, [Some(values), bias].into_iter().flatten().map(bytemuck::cast_slice), None)
    }
}

/// Its slots are the signal, the filters, the bias if there is one, and the output.
pub(super) fn program(
    convolution: &Convolution,
    has_bias: bool,
    layout: Layout,
    signal_shape: [usize; 4],
    device: &Device,
) -> Result<Program> {
    let Convolution { filter_shape, sliding, groups } = *convolution;
    let (recording, output_slot) = record(&[], |graph| {
        let input = |shape| graph.input(graph.new_slot(), Type::fixed(DType::F32, Shape::of(shape)));
        let signal = input(signal_shape).permute(&layout.channels_first([0, 1, 2, 3]));
        let mut output = signal.conv2d(input(filter_shape), sliding, groups);
        if has_bias {
            output = output.add(input([1, filter_shape[0], 1, 1]));
        }
        graph.output(output.permute(&layout.arrange([0, 1, 2, 3])))
    })?;
    let options = Options { constant_slots: (FIRST_FILTER_SLOT..output_slot).collect(), ..Options::default() };
    compile(&recording.nodes, recording.words, device, &options)
}
