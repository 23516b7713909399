//! Checkpoints: a network's file, with the trainer's state beside the parameters.

use super::scaling;
use super::training::Training;
use crate::files::Weights;
use crate::optim::Rates;
use crate::params::Params;
use soklyn_runtime::Result;
use std::str::FromStr;

const OPTIMIZER: &str = "soklyn.optimizer";
const TRAINED: &str = "soklyn.trained";
const RATES: &str = "soklyn.rates";
const PLATEAU: &str = "soklyn.plateau";
const SEED: &str = "soklyn.seed";

impl Training {
    pub(super) fn checkpoint(&self) -> Result<Weights> {
        let weights = self.all_state().to_weights()?;
        Ok(weights
            .with_metadata(OPTIMIZER, self.optimizer_text())
            .with_metadata(TRAINED, self.trained_text())
            .with_metadata(RATES, self.rates.to_string())
            .with_metadata(PLATEAU, self.plateau.to_string())
            .with_metadata(SEED, self.settings.seed.to_string()))
    }

    /// Checks all of a checkpoint, and only then writes.
    pub(super) fn restore(&mut self, file: &Weights) -> Result<()> {
        let Some(optimizer) = file.metadata(OPTIMIZER) else {
            return Err(file.error("this holds weights alone, not a checkpoint; read it with the network's `load`"));
        };
        let all = self.all_state();
        let values = all.exact_values_from(file);
        if values.is_err() {
            // Another network is the deeper cause, so its report comes first.
            self.objective.params.exact_values_from(file)?;
        }
        let remedy = "build the trainer as before, or take the weights alone with the network's `load`";
        let own = self.optimizer_text();
        if optimizer != own {
            return Err(file.error(format!("the checkpoint is from {optimizer}, but this trainer has {own}; {remedy}")));
        } else if file.metadata(TRAINED) != Some(&self.trained_text()) {
            return Err(file.error(format!("the checkpoint has another `freeze` or `optimizer_for`; {remedy}")));
        }
        let values = values?;
        let rates: Rates = parsed(file, RATES)?;
        if rates.iter().count() != self.rates.iter().count() {
            return Err(damaged(file, RATES));
        }
        let scale = &self.state.scale.factor;
        let mut scales = all.entries().iter().zip(&values).filter(|(entry, _)| entry.buffer.is(&scale.buffer));
        if !scales.all(|(_, bits)| (scaling::SMALLEST..=scaling::LARGEST).contains(&f32::from_bits(bits[0]))) {
            return Err(damaged(file, &scale.name));
        }
        let (plateau, seed) = (parsed(file, PLATEAU)?, parsed(file, SEED)?);

        all.store(&values)?;
        (self.rates, self.plateau, self.settings.seed, self.refused) = (rates, plateau, seed, None);
        self.state.status.forget()
    }

    fn all_state(&self) -> Params {
        let params = &self.objective.params;
        Params::from_entries(params.device(), params.entries().iter().chain(self.state.saved()).cloned())
    }

    fn optimizer_text(&self) -> String {
        format!("{}, accumulate({})", self.settings.updater, self.settings.accumulate)
    }

    /// The position of each trained parameter, and that of its optimizer.
    fn trained_text(&self) -> String {
        let pairs = self.state.learners.iter().map(|learner| format!("{}:{}", learner.index, learner.rule));
        pairs.collect::<Vec<_>>().join(" ")
    }
}

fn parsed<T: FromStr>(file: &Weights, key: &str) -> Result<T> {
    file.metadata(key).and_then(|text| text.parse().ok()).ok_or_else(|| damaged(file, key))
}

fn damaged(file: &Weights, what: &str) -> soklyn_runtime::Error {
    file.error(format!("the checkpoint is damaged: `{what}` is missing or holds an impossible value"))
}
