//! [`Optimizer`]: an update rule with its state, for tensor code.

use super::{Tracing, change_state};
use crate::files::Weights;
use crate::optim::{Trained, UpdateRule, Updater, penalized};
use crate::params::{Entry, Params};
use crate::tensor::extend::apply_many;
use crate::tensor::record::{Origin, Record};
use crate::tensor::{Site, Tensor, located, no_grad, total};
use crate::trainer::status::Checks;
use soklyn_runtime::graph::{Op, Type, Value};
use soklyn_runtime::scalar::DType;
use soklyn_runtime::{Error, Result};
use std::panic::Location;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

const RULE: &str = "soklyn.optimizer";
const RATE: &str = "soklyn.rates";

/// Trains some parameters on a loss that is a [`Tensor`], in a [`Step`](crate::Step) or outside one.
///
/// ```
/// use soklyn::prelude::*;
///
/// let params = Params::new(&Device::cpu(), "w", &[2], &[3.0, 4.0])?;
/// let optimizer = Optimizer::new(&params, Sgd(0.5))?.clip_norm(5.0);
/// optimizer.minimize(&params.tensor("w").square().sum_all())?;
/// assert!((params.get("w")?[1] - 2.0).abs() < 1e-5);
/// # Ok::<(), soklyn::Error>(())
/// ```
pub struct Optimizer {
    updater: Updater,
    /// Each trained parameter, with its moments.
    learners: Vec<(Entry, Vec<Entry>)>,
    updates: Entry,
    rate: Arc<AtomicU32>,
}

/// The bits of a learning rate, if it can be used.
pub(super) fn checked_rate(bits: u32) -> Result<u32> {
    match f32::from_bits(bits) {
        rate if rate >= 0.0 && rate.is_finite() => Ok(bits),
        rate => Err(Error::invalid(format!("the learning rate is {rate}; set a finite number that is not negative"))),
    }
}

impl Optimizer {
    /// An optimizer for these parameters, with its moments at zero.
    pub fn new(params: &Params, rule: impl Into<UpdateRule>) -> Result<Self> {
        let updater = Updater::new(rule.into());
        updater.check()?;
        let mut learners = Vec::new();
        for (position, entry) in params.entries().iter().filter(|entry| entry.parameter.is_trained()).enumerate() {
            params.device().require_same(entry.buffer.device())?;
            // Two networks may bring equal names, which the position tells apart in a file.
            let numbered = Entry { name: format!("{position}.{}", entry.name), ..entry.clone() };
            let moments = updater.rules[0].moments().iter().map(|moment| numbered.companion(moment));
            learners.push((entry.clone(), moments.collect::<Result<_>>()?));
        }
        let Some((first, _)) = learners.first() else {
            return Err(Error::invalid("an optimizer needs at least one trained parameter"));
        };
        let (updates, rate) = (Entry::counter(&first.buffer, "updates")?, updater.rates().main().to_bits());
        Ok(Self { updater, learners, updates, rate: Arc::new(rate.into()) })
    }

    /// Scales all gradients together so that their norm is at most `limit`.
    #[must_use]
    pub fn clip_norm(mut self, limit: f32) -> Self {
        self.updater.clip_norm = Some(limit);
        self
    }

    /// Limits each element of each gradient to `-limit..=limit`.
    #[must_use]
    pub fn clip_value(mut self, limit: f32) -> Self {
        self.updater.clip_value = Some(limit);
        self
    }

    /// Sets the rate, also for steps that are already compiled. While it is negative or NaN, updates are refused.
    pub fn set_learning_rate(&self, rate: f32) {
        self.rate.store(rate.to_bits(), Ordering::Relaxed);
    }

    /// The present rate.
    pub fn learning_rate(&self) -> f32 {
        f32::from_bits(self.rate.load(Ordering::Relaxed))
    }

    /// Takes one step down the gradient of a scalar, for its own parameters only.
    ///
    /// Outside a `Step` it runs at once and waits; if the loss or a gradient is not finite, it changes nothing and
    /// says so. It passes over a parameter on which the loss does not depend.
    #[track_caller]
    pub fn minimize(&self, loss: &Tensor) -> Result<()> {
        let site = Location::caller();
        let checked = self.updater.check().and_then(|()| checked_rate(self.rate.load(Ordering::Relaxed)));
        checked.map_err(|error| located(site, error))?;
        no_grad(|| change_state(self.updates.buffer.device(), site, || self.trace_update(loss, site)))
    }

    fn trace_update(&self, loss: &Tensor, site: Site) -> Result<()> {
        let is_of =
            |record: &Record, entry: &Entry| matches!(&record.origin, Origin::Parameter(own) if own.is(&entry.buffer));
        let found = loss.gradients(site, |record| self.learners.iter().any(|(entry, _)| is_of(record, entry)))?;
        let (mut learners, mut gradients, mut states) = (Vec::new(), Vec::new(), vec![&self.updates]);
        for (entry, moments) in &self.learners {
            let parts = found.iter().filter(|(record, _)| is_of(record, entry));
            if let Some(gradient) = total(parts.map(|(_, gradient)| gradient.clone())) {
                learners.push(entry);
                gradients.push(gradient);
                states.extend([entry].into_iter().chain(moments));
            }
        }
        if learners.is_empty() {
            let message = "minimize: the loss depends on none of this optimizer's parameters, or only through `detach` \
                           or `no_grad`";
            return Err(located(site, Error::invalid(message)));
        }

        let device = self.updates.buffer.device();
        let rate = Tracing::leaf(device, Type::scalar(DType::F32), Origin::Setting(self.rate.clone()), site);
        let rate = Tensor(Ok(Arc::new(rate)));
        let before: Vec<_> =
            states.iter().map(|entry| Tracing::state(&entry.buffer, entry.parameter.stored_type(), site)).collect();
        let inputs: Vec<_> = [loss, &rate].into_iter().chain(&gradients).chain(&before).collect();
        let mut results = apply_many(site, &inputs, &mut |values| {
            let (gradients, states) = values[2..].split_at(learners.len());
            Ok(self.updated(values[0], values[1], &learners, gradients, states))
        })?;
        results.split_off(states.len()).into_iter().try_for_each(Tracing::check)?;
        let assign = |(entry, value): (&Entry, Tensor)| {
            Tracing::assign(&entry.buffer, entry.parameter.stored_type(), value, site)
        };
        states.into_iter().zip(results).try_for_each(assign)
    }

    /// The new value of each of `states` (the count, then each weight and its moments), then the checks.
    fn updated<'g>(
        &self,
        loss: Value<'g>,
        rate: Value<'g>,
        learners: &[&Entry],
        gradients: &[Value<'g>],
        states: &[Value<'g>],
    ) -> Vec<Value<'g>> {
        let (graph, done) = (loss.graph(), states[0]);
        let checks = Checks::new(graph);
        graph.raise(checks.loss, loss.not_finite());
        let mut trained = Vec::new();
        let own_states = states[1..].chunks(1 + self.updater.rules[0].moments().len());
        for ((entry, &gradient), own) in learners.iter().zip(gradients).zip(own_states) {
            graph.raise(checks.gradient, gradient.not_finite());
            let gradient = penalized(own[0], Some(gradient), entry.parameter.penalties).unwrap_or(gradient);
            trained.push(Trained { rule: 0, weight: own[0], gradient, moments: own[1..].into() });
        }
        self.updater.update(&mut trained, &[rate], done, checks.gradient);
        let counted = done + graph.integer(1);
        let raises = (0..counted.id()).filter(|&id| graph.node(id).is_some_and(|node| matches!(node.op, Op::Raise(_))));
        let states = trained.into_iter().flat_map(|each| [each.weight].into_iter().chain(each.moments));
        [counted].into_iter().chain(states).chain(raises.map(|id| graph.value(id))).collect()
    }

    /// Writes its moments, count and rate, atomically. The parameters themselves are saved by their network.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let file = self.state().to_weights()?.with_metadata(RULE, self.description());
        file.with_metadata(RATE, self.learning_rate().to_string()).save(path)
    }

    /// Reads what [`save`](Self::save) wrote for the same rule and parameters, or changes nothing.
    pub fn restore(&self, path: impl AsRef<Path>) -> Result<()> {
        let (file, own) = (Weights::open(path)?, self.description());
        if file.metadata(RULE) != Some(&own) {
            let theirs = file.metadata(RULE).unwrap_or("no optimizer");
            return Err(file.error(format!("the file is from {theirs}, but this optimizer is {own}")));
        }
        let (state, rate) = (self.state(), file.metadata(RATE).and_then(|text| text.parse::<f32>().ok()));
        let values = state.exact_values_from(&file)?;
        let Some(rate) = rate.filter(|rate| checked_rate(rate.to_bits()).is_ok()) else {
            return Err(file.error(format!("the file is damaged: `{RATE}` is missing or is no learning rate")));
        };
        state.store(&values)?;
        self.set_learning_rate(rate);
        Ok(())
    }

    fn description(&self) -> String {
        format!("{} on {} parameters", self.updater, self.learners.len())
    }

    fn state(&self) -> Params {
        let moments = self.learners.iter().flat_map(|(_, moments)| moments);
        Params::from_entries(self.updates.buffer.device(), [&self.updates].into_iter().chain(moments).cloned())
    }
}
