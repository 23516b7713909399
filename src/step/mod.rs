//! [`Step`]: tensor code that is traced once and replayed, and the [`Optimizer`] that it trains with.

mod inputs;
mod optimizer;
mod results;
mod tracing;

pub use inputs::StepInputs;
pub use optimizer::Optimizer;
pub(crate) use results::Outcome;
pub(crate) use tracing::{Tracing, change_state};

use crate::batch::{RawBatch, common_rows};
use crate::params::Bindings;
use crate::tensor::lower::{Pending, Sources};
use crate::tensor::record::{Origin, Record};
use crate::tensor::{Site, Tensor, located};
use crate::trainer::status::{Checks, Status};
use results::Results;
use soklyn_runtime::compile::{Options, compile};
use soklyn_runtime::device::{Buffer, Runner};
use soklyn_runtime::graph::record;
use soklyn_runtime::scalar::Precision;
use soklyn_runtime::{Error, Result};
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::Ordering;

/// A custom step: tensor code that is traced once, fused, and then run like [`Trainer::step`](crate::Trainer::step).
///
/// `Batches` are the types of its inputs and `K` is the number of its results; both are inferred.
///
/// ```
/// use soklyn::prelude::*;
///
/// network! { struct Line: [1] -> [1] { Dense(1) } }
///
/// let device = Device::cpu();
/// let net = Line::new(&device, 0)?;
/// let optimizer = Optimizer::new(&net.params(), Sgd(0.1))?;
/// let x = Batch::<3, D1<1>>::from_slice(&device, &[-1.0, 0.0, 1.0])?;
///
/// let mut step = Step::new(&x, 0, |x| {
///     let loss = (net.call(&x, Mode::Train) - (2.0 * x + 1.0)).square().mean_all();
///     optimizer.minimize(&loss)?;
///     Ok([loss])
/// })?;
/// for _ in 0..100 {
///     step.run(&x)?;
/// }
/// let [loss] = step.run(&x)?;
/// assert!(loss.item()? < 1e-6);
/// # Ok::<(), soklyn::Error>(())
/// ```
///
/// Updates take effect in the order of the closure. A bad step (an index out of range, or a loss or gradient that is
/// not finite) changes nothing at all; the next read of a result, or [`wait`](Self::wait), reports it.
pub struct Step<Batches, const K: usize> {
    program: StepProgram,
    batches: PhantomData<fn(Batches)>,
}

impl<Batches, const K: usize> Step<Batches, K> {
    /// Traces and compiles `body`, which receives a tensor for each batch. Nothing is changed until [`run`](Self::run).
    ///
    /// `inputs` is a reference to a batch or a tuple of them, and only gives their types and device. `seed` is for
    /// `uniform_like`, `normal_like` and dropout, which draw anew in each run. Any other tensor or number that the
    /// closure uses is a constant.
    #[track_caller]
    pub fn new<I: StepInputs<Batches = Batches>>(
        inputs: I,
        seed: u64,
        body: impl FnOnce(I::Tensors) -> Result<[Tensor; K]>,
    ) -> Result<Self> {
        Self::with_precision(inputs, seed, Precision::F32, body)
    }

    /// Like [`new`](Self::new), with the factors of products rounded. Unlike a trainer, it does not scale the loss for
    /// `F16`, so prefer `Bf16` for training.
    #[track_caller]
    pub fn with_precision<I: StepInputs<Batches = Batches>>(
        inputs: I,
        seed: u64,
        precision: Precision,
        body: impl FnOnce(I::Tensors) -> Result<[Tensor; K]>,
    ) -> Result<Self> {
        let body = Box::new(|tensors| body(I::tensors(tensors)).map(Vec::from));
        let program = StepProgram::new(inputs.raw().as_ref(), seed, precision, body, Location::caller())?;
        Ok(Self { program, batches: PhantomData })
    }

    /// Runs it on these batches, each of which may be short, without waiting for the device.
    ///
    /// It allocates nothing, unless the results of the two runs before are both still in use.
    pub fn run<I: StepInputs<Batches = Batches>>(&mut self, inputs: I) -> Result<[Tensor; K]> {
        let results = self.program.run(inputs.raw().as_ref())?;
        Ok(std::array::from_fn(|position| Tensor(Ok(results[position].clone()))))
    }

    /// Waits for the device, and reports a bad step if there has been one since the last report.
    pub fn wait(&self) -> Result<()> {
        self.program.results.outcome.report()
    }

    /// Its kernels, the operations fused into each, and the bytes that each touches.
    pub fn program(&self) -> impl std::fmt::Display {
        self.program.runner.program()
    }

    #[doc(hidden)]
    pub fn runner(&mut self) -> &mut Runner {
        &mut self.program.runner
    }
}

/// A step without its types.
struct StepProgram {
    runner: Runner,
    sources: Sources,
    /// The slot of each input that is used, with its position.
    arguments: Vec<(usize, usize)>,
    results: Results,
}

type Body<'a> = Box<dyn FnOnce(Vec<Tensor>) -> Result<Vec<Tensor>> + 'a>;

impl StepProgram {
    fn new(inputs: &[&RawBatch], seed: u64, precision: Precision, body: Body<'_>, site: Site) -> Result<Self> {
        let device = inputs[0].buffer.device();
        let status = Status::new(&Buffer::new(device, 1)?)?;
        let ((outputs, steps), tracing) = Tracing::during(Some((seed, status.steps.clone())), site, || {
            let arguments = inputs.iter().enumerate().map(|(position, batch)| Tracing::argument(position, batch, site));
            let outputs = body(arguments.collect::<Result<_>>()?)?;
            let steps = Tracing::state(&status.steps.buffer, status.steps.parameter.stored_type(), site).0?;
            Ok((outputs.into_iter().map(|output| output.0).collect::<Result<Vec<_>>>()?, steps))
        })?;
        let pending = Pending::under(&outputs.iter().chain([&steps]).chain(tracing.roots()).collect::<Vec<_>>());
        for visit in &pending.visits {
            device
                .require_same(&visit.record.device)
                .and_then(|()| tracing.admit(&visit.record))
                .map_err(|error| located(site, error))?;
        }

        let (recording, (sources, slots, reasons, bindings)) = record(&[], |graph| {
            // Tensors name the row count of an input by its position.
            (0..inputs.len()).for_each(|_| _ = graph.new_word());
            let (checks, mut bindings) = (Checks::new(graph), Bindings::default());
            let replay = pending.replay(graph, false);
            let slots: Vec<_> = outputs.iter().map(|output| graph.output(replay.value(output))).collect();
            let verdict = checks.verdict(graph, None);
            tracing.write_back(&replay, verdict.good);
            status.trace(&mut bindings, replay.value(&steps), &checks, verdict);
            (replay.sources, slots, checks.reasons(), bindings)
        })?;
        let mut program =
            compile(&recording.nodes, recording.words, device, &Options { precision, ..Options::default() })?;
        program.row_rules.extend(&tracing.row_rules);
        let mut runner = Runner::new(device, program)?;
        sources.bind(&mut runner)?;
        bindings.bind(&mut runner)?;

        let position = |(slot, leaf): &(usize, Arc<Record>)| match leaf.origin {
            Origin::Argument(position) => Some((*slot, position)),
            _ => None,
        };
        let types = outputs.iter().map(|output| *output.ty());
        let results = Results::new(device, Outcome { status, reasons }, slots.into_iter().zip(types).collect(), site)?;
        Ok(Self { runner, arguments: sources.slots.iter().filter_map(position).collect(), sources, results })
    }

    fn run(&mut self, inputs: &[&RawBatch]) -> Result<&[Arc<Record>]> {
        if Tracing::is_open() {
            return Err(Error::invalid("a step cannot run inside `Step::new`; write its code in the closure"));
        }
        for (word, &batch) in inputs.iter().enumerate() {
            self.runner.set_word(word, common_rows(&[batch])? as u32);
        }
        for &(slot, position) in &self.arguments {
            self.runner.bind(slot, &inputs[position].buffer)?;
        }
        for (word, rate) in &self.sources.settings {
            self.runner.set_word(*word, optimizer::checked_rate(rate.load(Ordering::Relaxed))?);
        }
        let results = self.results.next(&mut self.runner, inputs)?;
        self.runner.run().map(|()| results)
    }
}
