//! All that a trainer keeps on the device between steps.

use super::status::Status;
use super::{Settings, scaling::LossScale};
use crate::params::{Entry, Params, list};
use soklyn_runtime::{Error, Result};

pub(super) struct State {
    /// For each of the network's parameters, in order.
    pub frozen: Vec<bool>,
    pub learners: Vec<Learner>,
    pub status: Status,
    pub scale: LossScale,
    /// The last loss that was finite; NaN before there is one.
    pub loss: Entry,
    /// The mean loss since it was last reset, and the rows that it covers.
    pub mean_loss: Entry,
    pub mean_rows: Entry,
    /// Only if several steps make one update.
    pub accumulation: Option<Accumulation>,
}

/// A parameter that is trained.
pub(super) struct Learner {
    /// Its position among the network's parameters.
    pub index: usize,
    /// The position of its optimizer.
    pub rule: usize,
    pub moments: Vec<Entry>,
}

/// The steps since the last update.
pub(super) struct Accumulation {
    pub updates: Entry,
    pub steps: Entry,
    pub rows: Entry,
    /// For each learner, the sum of its gradients, each times the rows of its batch.
    pub sums: Vec<Entry>,
}

impl State {
    pub fn new(params: &Params, settings: &Settings) -> Result<Self> {
        settings.frozen.iter().try_for_each(|chosen| require_part(params, chosen, "freeze"))?;
        settings.groups.iter().try_for_each(|chosen| require_part(params, chosen, "optimizer_for"))?;
        let entries = params.entries();
        let is_frozen = |entry: &Entry| settings.frozen.iter().any(|chosen| chosen.contains(&entry.buffer));
        let frozen: Vec<bool> = entries.iter().map(is_frozen).collect();

        let mut learners = Vec::new();
        for (index, entry) in entries.iter().enumerate().filter(|&(at, e)| e.parameter.is_trained() && !frozen[at]) {
            let rule = settings.groups.iter().rposition(|group| group.contains(&entry.buffer)).map_or(0, |at| at + 1);
            let moments = settings.updater.rules[rule].moments().iter().map(|moment| entry.companion(moment));
            learners.push(Learner { index, rule, moments: moments.collect::<Result<_>>()? });
        }
        if learners.is_empty() {
            return Err(Error::invalid("there is nothing to train: the network has no parameters, or all are frozen"));
        }

        // With the network's lock over all of it, a step takes one lock for its state.
        let lock = &entries[0].buffer;
        let accumulation = (settings.accumulate > 1).then(|| -> Result<_> {
            Ok(Accumulation {
                updates: Entry::counter(lock, "updates")?,
                steps: Entry::counter(lock, "accumulated_steps")?,
                rows: Entry::scalar(lock, "accumulated_rows", 0.0)?,
                sums: learners
                    .iter()
                    .map(|each| entries[each.index].companion("accumulated"))
                    .collect::<Result<_>>()?,
            })
        });
        Ok(Self {
            accumulation: accumulation.transpose()?,
            status: Status::new(lock)?,
            scale: LossScale::new(lock)?,
            loss: Entry::scalar(lock, "loss", f32::NAN)?,
            mean_loss: Entry::scalar(lock, "mean_loss", 0.0)?,
            mean_rows: Entry::scalar(lock, "mean_loss_rows", 0.0)?,
            frozen,
            learners,
        })
    }

    /// The count of updates, which schedules and bias corrections follow.
    pub fn updates(&self) -> &Entry {
        self.accumulation.as_ref().map_or(&self.status.steps, |accumulation| &accumulation.updates)
    }

    /// What a checkpoint holds of it.
    pub fn saved(&self) -> impl Iterator<Item = &Entry> {
        let counts = [&self.status.steps, &self.status.skipped, &self.scale.factor, &self.scale.streak];
        let accumulated =
            self.accumulation.iter().flat_map(|a| [&a.updates, &a.steps, &a.rows].into_iter().chain(&a.sums));
        let moments = self.learners.iter().flat_map(|learner| &learner.moments);
        counts.into_iter().chain([&self.loss, &self.mean_loss, &self.mean_rows]).chain(accumulated).chain(moments)
    }
}

fn require_part(params: &Params, chosen: &Params, option: &str) -> Result<()> {
    let strangers: Vec<_> = chosen.entries().iter().filter(|entry| !params.contains(&entry.buffer)).collect();
    if chosen.entries().is_empty() {
        Err(Error::invalid(format!("`{option}` was given no parameters; the network has {}", list(params.names()))))
    } else if strangers.is_empty() {
        Ok(())
    } else {
        let names = list(strangers.iter().map(|entry| &entry.name));
        Err(Error::invalid(format!("`{option}` was given parameters of another network: {names}")))
    }
}
