//! A trainer without its types, so that it is compiled once for all networks.

use super::Settings;
use super::evaluation::Evaluation;
use super::objective::Objective;
use super::state::State;
use super::step::{self, Controls};
use crate::batch::RawBatch;
use crate::optim::Rates;
use crate::schedule::Plateau;
use soklyn_runtime::compile::Options;
use soklyn_runtime::device::Runner;
use soklyn_runtime::graph::record;
use soklyn_runtime::scalar::hash;
use soklyn_runtime::{Error, ErrorKind, Result};

pub(super) struct Training {
    pub objective: Objective,
    pub settings: Settings,
    pub state: State,
    pub rates: Rates,
    pub plateau: Plateau,
    pub runner: Runner,
    controls: Controls,
    /// Without the outputs and with them. Each is compiled when it is first needed.
    evaluations: [Option<Evaluation>; 2],
    /// A refused learning rate, which the next step reports.
    pub refused: Option<Error>,
}

impl Training {
    pub fn new(objective: Objective, settings: Settings) -> Result<Self> {
        settings.updater.check()?;
        if !(1..=u32::MAX as usize).contains(&settings.accumulate) {
            let steps = settings.accumulate;
            return Err(Error::invalid(format!("`accumulate({steps})` cannot work; give the steps in one update")));
        }
        let state = State::new(&objective.params, &settings)?;
        let (recording, (controls, bindings)) =
            record(&state.frozen, |graph| step::trace(graph, &objective, &settings, &state))?;
        objective.params.require_declared(&recording.parameters)?;
        let options = Options { precision: settings.precision, ..Options::default() };
        let runner = objective.load(&recording, &bindings, &options)?;
        let (rates, plateau) = (settings.updater.rates(), Plateau::default());
        Ok(Self {
            objective,
            settings,
            state,
            rates,
            plateau,
            runner,
            controls,
            evaluations: [None, None],
            refused: None,
        })
    }

    pub fn step(&mut self, inputs: &[&RawBatch], targets: &[&RawBatch]) -> Result<()> {
        self.refused.take().map_or(Ok(()), Err)?;
        let seed = self.settings.seed;
        self.runner.set_word(self.controls.seed_word, hash((seed >> 32) as u32, seed as u32));
        for (&word, rate) in self.controls.rate_words.iter().zip(self.rates.iter()) {
            self.runner.set_word(word, rate.to_bits());
        }
        self.controls.feed.run(&mut self.runner, inputs, targets)
    }

    pub fn report(&self) -> Result<()> {
        self.state.status.report(&self.controls.reasons)
    }

    pub fn loss(&self) -> Result<f32> {
        self.report()?;
        let loss: f32 = self.state.loss.get()?;
        if loss.is_nan() { Err(no_loss()) } else { Ok(loss) }
    }

    pub fn mean_loss(&self) -> Result<f32> {
        self.report()?;
        if self.state.mean_rows.get::<f32>()? == 0.0 { Err(no_loss()) } else { self.state.mean_loss.get() }
    }

    pub fn reset_mean_loss(&self) -> Result<()> {
        self.state.mean_loss.set(0f32)?;
        self.state.mean_rows.set(0f32)
    }

    pub fn evaluate(
        &mut self,
        inputs: &[&RawBatch],
        targets: &[&RawBatch],
        outputs: Option<&mut Vec<f32>>,
    ) -> Result<f32> {
        self.report()?;
        let evaluation = match &mut self.evaluations[usize::from(outputs.is_some())] {
            Some(evaluation) => evaluation,
            none => none.insert(Evaluation::new(&self.objective, outputs.is_some())?),
        };
        let loss = evaluation.run(inputs, targets)?;
        outputs.map_or(Ok(()), |outputs| evaluation.read_output(inputs[0].rows, outputs))?;
        Ok(loss)
    }

    pub fn learning_rate(&self) -> Result<f32> {
        let updates: u32 = self.state.updates().get()?;
        Ok(self.rates.main() * self.settings.updater.schedule.factor(updates as usize))
    }
}

impl Drop for Training {
    // A loop that never asks for its loss would otherwise skip steps unnoticed.
    fn drop(&mut self) {
        if let Some(error) = self.report().err().filter(|error| error.kind() == ErrorKind::BadStep) {
            use std::io::Write;
            let _ = writeln!(std::io::stderr(), "soklyn: a trainer was dropped with this unreported: {error}");
        }
    }
}

fn no_loss() -> Error {
    Error::invalid("there is no loss yet; take a good `step` first, or use `evaluate`")
}
