//! A program loaded on a CUDA GPU.

use super::Gpu;
use super::context::{Allocation, Event};
use super::driver::call;
use super::graph::Graph;
use super::launcher::Launcher;
use crate::Result;
use crate::device::backend::{Bindings, Executable};
use crate::device::gpu::Schedule;
use crate::program::Program;

pub struct Loaded {
    gpu: &'static Gpu,
    /// The graph of a plain run, then that of a refreshing one if it differs. They need addresses, so the first run
    /// makes them. Before `launcher`, whose functions they name.
    graphs: Vec<Graph>,
    launcher: Launcher,
    kernels: usize,
    /// The words as the device has them, or will by the next run.
    words: Vec<u32>,
}

impl Loaded {
    pub fn new(gpu: &'static Gpu, program: &Program) -> Result<Self> {
        let schedule = Schedule::new(program, &gpu.target)?;
        let workspace = Allocation::zeroed(&gpu.context, schedule.workspace_bytes)?;
        let modules = gpu.modules.get(&schedule.functions, |function| gpu.compiler.build(&gpu.context, function))?;
        let launcher = Launcher::new(schedule, modules, workspace);
        Ok(Self { gpu, graphs: Vec::new(), launcher, kernels: program.kernels.len(), words: vec![0; program.words] })
    }

    fn set_inputs(&mut self, bindings: &dyn Bindings, words: &[u32]) -> Result<()> {
        self.launcher.bind(bindings);
        if self.words != words {
            // SAFETY: any integer can be read as bytes, and the workspace starts with room for the words.
            unsafe { self.gpu.upload(self.launcher.workspace.address, words.align_to().1) }?;
            self.words.copy_from_slice(words);
        }
        Ok(())
    }
}

impl Executable for Loaded {
    unsafe fn run(&mut self, bindings: &dyn Bindings, words: &[u32], refresh: bool) -> Result<()> {
        let _entered = self.gpu.context.enter()?;
        self.set_inputs(bindings, words)?;
        let kinds = if self.launcher.schedule.prepared > 0 { 2 } else { 1 };
        // SAFETY: the context is entered, and the caller vouches for the bindings.
        unsafe {
            for kind in self.graphs.len()..kinds {
                self.graphs.push(Graph::capture(&mut self.launcher, kind == 1)?);
            }
            self.graphs[if refresh { kinds - 1 } else { 0 }].launch(&mut self.launcher)
        }
    }

    /// Launches one by one between events, so a time includes the gap before its kernel.
    unsafe fn profile(&mut self, bindings: &dyn Bindings, words: &[u32]) -> Result<Vec<f64>> {
        let context = &self.gpu.context;
        let (_entered, driver, stream) = (context.enter()?, context.driver, context.stream.0);
        self.set_inputs(bindings, words)?;
        let steps = self.launcher.schedule.steps_of_run(false);
        let events = (0..=steps.len()).map(|_| Event::new(context, true)).collect::<Result<Vec<_>>>()?;
        let mut seconds = vec![0.0; self.kernels];
        // SAFETY: the context is entered, the caller vouches for the bindings, and the events are read once passed.
        unsafe {
            self.launcher.reset(stream)?;
            call!(driver, cuEventRecord(events[0].handle.0, stream))?;
            for (step, end) in steps.clone().zip(&events[1..]) {
                self.launcher.launch(step, stream)?;
                call!(driver, cuEventRecord(end.handle.0, stream))?;
            }
            context.synchronize()?;
            for (step, around) in steps.zip(events.windows(2)) {
                let mut milliseconds = 0.0;
                call!(driver, cuEventElapsedTime_v2(&mut milliseconds, around[0].handle.0, around[1].handle.0))?;
                seconds[self.launcher.schedule.steps[step].kernel] += f64::from(milliseconds) / 1e3;
            }
        }
        Ok(seconds)
    }
}
