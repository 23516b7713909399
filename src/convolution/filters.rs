//! Filters on a device, with the programs that apply them.

use super::quantized::Constants;
use super::{Convolution, Layout, Signal, SignalElement, float, quantized};
use soklyn_runtime::device::{Buffer, Device, Runner};
use soklyn_runtime::{Error, Result};
use std::fmt;
use std::marker::PhantomData;

/// How many shapes of signal keep their programs.
const KEPT_PROGRAMS: usize = 4;

// The slots of every program. The filters' own buffers follow.
pub(super) const SIGNAL_SLOT: usize = 0;
pub(super) const FIRST_FILTER_SLOT: usize = 1;

/// Filters that stay on a device. [`Convolution::filters`] and [`Convolution::quantized_filters`] make them.
///
/// The first use with each shape of signal compiles a program, and the last four programs are kept.
pub struct Filters<T = f32> {
    convolution: Convolution,
    /// The values, then the bias or the 8-bit table.
    buffers: Vec<Buffer>,
    /// `None` for floats.
    constants: Option<Constants>,
    /// The most recently used is last.
    programs: Vec<((Layout, [usize; 4]), Runner)>,
    element: PhantomData<T>,
}

impl<T: SignalElement> Filters<T> {
    pub(super) fn new<'a>(
        device: &Device,
        convolution: Convolution,
        contents: impl IntoIterator<Item = &'a [u8]>,
        constants: Option<Constants>,
    ) -> Result<Self> {
        let upload = |bytes: &[u8]| {
            let buffer = Buffer::new(device, bytes.len())?;
            buffer.write(0, bytes).map(|()| buffer)
        };
        let buffers = contents.into_iter().map(upload).collect::<Result<_>>()?;
        Ok(Self { convolution, buffers, constants, programs: Vec::new(), element: PhantomData })
    }

    /// Convolves a signal into a new one of the same layout, without waiting for the device.
    pub fn apply(&mut self, signal: &Signal<T>) -> Result<Signal<T>> {
        let shape = self.convolution.output_shape(signal.layout(), signal.shape())?;
        let mut output = Signal::zeros(self.device(), signal.layout(), shape)?;
        self.apply_into(signal, &mut output)?;
        Ok(output)
    }

    /// Convolves a signal into one of the [output's shape](Convolution::output_shape), without waiting for the device.
    ///
    /// It allocates nothing when the program for that shape is kept.
    pub fn apply_into(&mut self, signal: &Signal<T>, output: &mut Signal<T>) -> Result<()> {
        self.device().require_same(signal.device())?;
        self.device().require_same(output.device())?;
        let (layout, output_slot) = (signal.layout(), FIRST_FILTER_SLOT + self.buffers.len());
        let shape = self.convolution.output_shape(layout, signal.shape())?;
        if (output.layout(), output.shape()) != (layout, shape) {
            return Err(Error::invalid(format!(
                "the result is {layout} of shape {shape:?}, but the output is {} of shape {:?}",
                output.layout(),
                output.shape()
            )));
        }
        let runner = self.runner(layout, signal.shape())?;
        runner.bind(SIGNAL_SLOT, &signal.buffer)?;
        runner.bind(output_slot, &output.buffer)?;
        let outcome = runner.run();
        // A kept program must not keep the caller's signals in memory.
        runner.unbind(SIGNAL_SLOT);
        runner.unbind(output_slot);
        outcome
    }

    /// Where they live.
    pub fn device(&self) -> &Device {
        self.buffers[0].device()
    }

    fn runner(&mut self, layout: Layout, shape: [usize; 4]) -> Result<&mut Runner> {
        let entry = match self.programs.iter().position(|(key, _)| *key == (layout, shape)) {
            Some(index) => self.programs.remove(index),
            None => ((layout, shape), self.load(layout, shape)?),
        };
        if self.programs.len() == KEPT_PROGRAMS {
            self.programs.remove(0);
        }
        Ok(&mut self.programs.push_mut(entry).1)
    }

    fn load(&self, layout: Layout, shape: [usize; 4]) -> Result<Runner> {
        let program = match &self.constants {
            Some(constants) => quantized::program(&self.convolution, constants, layout, shape)?,
            None => float::program(&self.convolution, self.buffers.len() > 1, layout, shape, self.device())?,
        };
        let mut runner = Runner::new(self.device(), program)?;
        for (slot, buffer) in (FIRST_FILTER_SLOT..).zip(&self.buffers) {
            runner.bind(slot, buffer)?;
        }
        Ok(runner)
    }
}

impl<T> fmt::Debug for Filters<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Filters(shape {:?} on {})", self.convolution.filter_shape, self.buffers[0].device())
    }
}
