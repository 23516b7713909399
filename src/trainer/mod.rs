//! [`Trainer`]: a network, a loss and an optimizer, compiled into one program.
//!
//! `step.rs` traces that program, `state.rs` holds what it keeps, and `training.rs` runs it. This file adds the types.

mod builder;
mod checkpoint;
mod evaluation;
mod objective;
mod scaling;
mod state;
pub(crate) mod status;
mod step;
mod training;

pub use builder::TrainerBuilder;

use crate::batch::{RawBatch, Samples};
use crate::files::Weights;
use crate::loss::{Loss, Task};
use crate::network::Network;
use crate::optim::{UpdateRule, Updater};
use crate::params::Params;
use objective::Objective;
use soklyn_runtime::device::Runner;
use soklyn_runtime::scalar::Precision;
use soklyn_runtime::{Error, Result};
use std::fmt;
use std::marker::PhantomData;
use std::path::Path;
use training::Training;

/// Trains a network on batches of up to `N` samples. It shares the network's parameters.
///
/// A step (forward, loss, backward and update) is one fused program. It allocates nothing and does not wait for a GPU.
///
/// ```
/// use soklyn::prelude::*;
///
/// network! { struct Xor: [2] -> [2] { Dense(8), Tanh, Dense(2) } }
///
/// let device = Device::cpu();
/// let net = Xor::new(&device, 1)?;
/// let x = Batch::<4, D1<2>>::from_slice(&device, &[0.0, 0.0, 0.0, 1.0, 1.0, 0.0, 1.0, 1.0])?;
/// let y = Batch::<4, D0, u32>::from_slice(&device, &[0, 1, 1, 0])?;
///
/// let mut trainer = Trainer::new(&net, CrossEntropy, Adam(0.05))?;
/// for _ in 0..200 {
///     trainer.step(&x, &y)?;
/// }
/// assert!(trainer.loss()? < 0.01);
/// # Ok::<(), soklyn::Error>(())
/// ```
///
/// # Bad steps
///
/// A class or token out of range, or a loss or gradient that is not finite, leaves the weights, the statistics, the
/// optimizer and the schedule as they were. The next call to [`loss`](Self::loss), [`mean_loss`](Self::mean_loss),
/// [`evaluate`](Self::evaluate) or [`save`](Self::save) reports it once, with the step's number counted from 1, as an
/// error of kind [`BadStep`](crate::ErrorKind::BadStep). Training can go on.
/// [`diagnose`](TrainerBuilder::diagnose) finds the layer at fault.
pub struct Trainer<const N: usize, M, L> {
    training: Box<Training>,
    types: PhantomData<fn() -> (M, L)>,
}

struct Settings {
    updater: Updater,
    /// The parameters of each optimizer but the main one.
    groups: Vec<Params>,
    frozen: Vec<Params>,
    precision: Precision,
    accumulate: usize,
    seed: u64,
    diagnose: bool,
}

impl<const N: usize, M: Network, L> Trainer<N, M, L> {
    /// Compiles the step, and sizes every buffer. `N` is inferred from the batches given to [`step`](Self::step).
    pub fn new(net: &M, loss: L, optimizer: impl Into<UpdateRule>) -> Result<Self>
    where
        L: Loss<M::Output>,
    {
        let () = L::FITS;
        Self::builder(net, loss, optimizer).build()
    }

    /// Like [`new`](Self::new), with options.
    pub fn builder(net: &M, loss: L, optimizer: impl Into<UpdateRule>) -> TrainerBuilder<N, M, L>
    where
        L: Loss<M::Output>,
    {
        let () = L::FITS;
        let objective = Objective {
            definition: net.core().definition().clone(),
            params: net.params(),
            capacity: N,
            targets: L::Target::TYPES,
            task: loss.task(),
            loss: Box::new(move |outputs, targets| loss.trace(outputs, targets)),
        };
        let (updater, groups, frozen) = (Updater::new(optimizer.into()), Vec::new(), Vec::new());
        let settings =
            Settings { updater, groups, frozen, precision: Precision::F32, accumulate: 1, seed: 0, diagnose: false };
        TrainerBuilder { objective, settings, types: PhantomData }
    }

    /// Trains on one batch. Several inputs, or several targets, are a tuple of references.
    pub fn step(&mut self, x: <M::Input as Samples>::Refs<'_, N>, y: <L::Target as Samples>::Refs<'_, N>) -> Result<()>
    where
        L: Loss<M::Output>,
    {
        self.training.step(M::Input::raw(x).as_ref(), L::Target::raw(y).as_ref())
    }

    /// The loss on one batch in evaluation mode and in `f32`, as `forward` predicts. It changes nothing, and waits.
    pub fn evaluate(
        &mut self,
        x: <M::Input as Samples>::Refs<'_, N>,
        y: <L::Target as Samples>::Refs<'_, N>,
    ) -> Result<f32>
    where
        L: Loss<M::Output>,
    {
        self.training.evaluate(M::Input::raw(x).as_ref(), L::Target::raw(y).as_ref(), None)
    }
}

impl<const N: usize, M, L> Trainer<N, M, L> {
    /// The loss of the last step that was not bad, before its update and without penalties. It waits.
    pub fn loss(&self) -> Result<f32> {
        self.training.loss()
    }

    /// The mean loss over all rows of the good steps since [`reset_mean_loss`](Self::reset_mean_loss). It waits.
    ///
    /// The device keeps it, so an epoch needs one wait rather than one a step.
    pub fn mean_loss(&self) -> Result<f32> {
        self.training.mean_loss()
    }

    /// Starts a new [`mean_loss`](Self::mean_loss).
    pub fn reset_mean_loss(&mut self) -> Result<()> {
        self.training.reset_mean_loss()
    }

    /// The number of good steps so far, those before a restored checkpoint included. It waits.
    pub fn steps(&self) -> Result<usize> {
        self.training.state.status.steps.get().map(|steps: u32| steps as usize)
    }

    /// The rate of the main optimizer's next update, schedule included. It waits.
    pub fn learning_rate(&self) -> Result<f32> {
        self.training.learning_rate()
    }

    /// Sets the main optimizer's rate, which a schedule multiplies. Other optimizers keep their ratios to it.
    ///
    /// Nothing is compiled again. A rate that is negative or not finite is not taken, and the next
    /// [`step`](Self::step) returns that error instead of running.
    pub fn set_learning_rate(&mut self, rate: f32) {
        self.training.refused = self.training.rates.set(rate).err();
    }

    /// Gives [`Schedule::plateau`](crate::Schedule::plateau) a metric for which lower is better, such as a
    /// validation loss. Other schedules ignore it.
    pub fn observe(&mut self, metric: f32) {
        let Training { settings, plateau, rates, .. } = &mut *self.training;
        settings.updater.schedule.observe(metric, plateau, rates);
    }

    /// The parameters that it trains, and those that are frozen.
    pub fn params(&self) -> Params {
        self.training.objective.params.clone()
    }

    /// Writes a checkpoint, from which [`restore`](Self::restore) goes on bit for bit. A crash or a full disk leaves
    /// the old file whole. A network's `load` reads the weights out of it.
    ///
    /// It reports a bad step only after it has written the file.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.checkpoint()?.save(path)?;
        self.training.report().map_err(|error| Error::new(error.kind(), format!("{error} (the checkpoint was saved)")))
    }

    /// Takes the weights and all training state from a checkpoint, which may come from another device or precision.
    ///
    /// One from another network, optimizer or schedule is an error, and changes nothing.
    pub fn restore(&mut self, path: impl AsRef<Path>) -> Result<()> {
        self.restore_from(&Weights::open(path)?)
    }

    /// What [`save`](Self::save) writes, to keep in memory or to add metadata to.
    pub fn checkpoint(&self) -> Result<Weights> {
        self.training.checkpoint()
    }

    /// Like [`restore`](Self::restore), from memory.
    pub fn restore_from(&mut self, checkpoint: &Weights) -> Result<()> {
        self.training.restore(checkpoint)
    }

    /// The kernels of a step, to print: the operations fused into each, and the bytes that it touches.
    pub fn program(&self) -> impl fmt::Display {
        self.training.runner.program()
    }

    /// For benchmarks and tests of the kernels.
    #[doc(hidden)]
    pub fn runner(&mut self) -> &mut Runner {
        &mut self.training.runner
    }

    pub(crate) fn task(&self) -> Task {
        self.training.objective.task
    }

    pub(crate) fn step_untyped(&mut self, x: &RawBatch, y: &RawBatch) -> Result<()> {
        self.training.step(&[x], &[y])
    }

    /// Like `evaluate`, and copies the network's first output from the same pass.
    pub(crate) fn evaluate_with_outputs(&mut self, x: &RawBatch, y: &RawBatch, outputs: &mut Vec<f32>) -> Result<f32> {
        self.training.evaluate(&[x], &[y], Some(outputs))
    }

    pub(crate) fn definition(&self) -> &crate::network::Definition {
        &self.training.objective.definition
    }
}

impl<const N: usize, M, L> fmt::Debug for Trainer<N, M, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Trainer({}, batches of {N}, {})", self.definition(), self.training.settings.updater)
    }
}
