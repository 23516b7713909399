//! From gradients to new parameters: clipping, the schedule, then each parameter's optimizer.

use super::{Now, Rates, UpdateRule, positive};
use crate::schedule::Schedule;
use soklyn_runtime::graph::Value;
use soklyn_runtime::{Error, Result};
use std::fmt;

/// All that an update is compiled from. It holds no state.
#[derive(Clone, Debug)]
pub(crate) struct Updater {
    /// The main optimizer, then those for some parameters only.
    pub rules: Vec<UpdateRule>,
    pub clip_value: Option<f32>,
    pub clip_norm: Option<f32>,
    pub schedule: Schedule,
}

/// One parameter in an update. Its values have one shape, and hide no axis.
#[derive(Clone)]
pub(crate) struct Trained<'g> {
    /// Its optimizer's position in [`Updater::rules`].
    pub rule: usize,
    pub weight: Value<'g>,
    pub gradient: Value<'g>,
    /// One for each of that optimizer's [`moments`](UpdateRule::moments).
    pub moments: Vec<Value<'g>>,
}

impl Updater {
    pub fn new(rule: UpdateRule) -> Self {
        Self { rules: vec![rule], clip_value: None, clip_norm: None, schedule: Schedule::constant() }
    }

    pub fn check(&self) -> Result<()> {
        self.rules.iter().try_for_each(UpdateRule::check)?;
        for (name, limit) in
            [("the limit of `clip_value`", self.clip_value), ("the limit of `clip_norm`", self.clip_norm)]
        {
            limit.map_or(Ok(()), |limit| positive(name, limit)).map_err(Error::invalid)?;
        }
        self.schedule.check()
    }

    /// The learning rates that its optimizers start with.
    pub fn rates(&self) -> Rates {
        Rates::new(self.rules.iter().map(|rule| rule.rate).collect())
    }

    /// Replaces the weight and the moments of each parameter with their new values.
    ///
    /// `rates` has a scalar for each rule, and the `u32` scalar `done` counts earlier updates. The caller checks that
    /// the gradients are finite; `flag` is raised if their norm is needed and is not.
    pub fn update<'g>(&self, trained: &mut [Trained<'g>], rates: &[Value<'g>], done: Value<'g>, flag: usize) {
        self.clip(trained, flag);
        let done = done.to_f32();
        let factor = self.schedule.trace(done);
        for Trained { rule, weight, gradient, moments } in trained {
            let now = Now { weight: *weight, gradient: *gradient, rate: rates[*rule] * factor, number: done + 1.0 };
            *weight = self.rules[*rule].formula.update(now, moments);
        }
    }

    fn clip(&self, trained: &mut [Trained<'_>], flag: usize) {
        if let Some(limit) = self.clip_value {
            for Trained { gradient, .. } in &mut *trained {
                *gradient = gradient.maximum(gradient.full_like(-limit)).minimum(gradient.full_like(limit));
            }
        }
        let Some(limit) = self.clip_norm else { return };
        let mut squares: Vec<_> = trained.iter().map(|each| each.gradient.square().sum_all()).collect();
        // Adding in pairs keeps the expression shallow, however many parameters there are.
        while squares.len() > 1 {
            squares = squares.chunks(2).filter_map(|pair| pair.iter().copied().reduce(Value::add)).collect();
        }
        let Some(total) = squares.pop() else { return };
        total.graph().raise(flag, total.not_finite());
        let shrink = (limit / (total.sqrt() + 1e-6)).minimum(total.constant(1.0));
        trained.iter_mut().for_each(|each| each.gradient = each.gradient * shrink);
    }
}

/// What must be the same for a checkpoint's moments and step count to keep their meaning.
impl fmt::Display for Updater {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rules.iter().try_for_each(|rule| write!(f, "{}, ", rule.formula))?;
        write!(f, "schedule {}", self.schedule)
    }
}

/// The gradient with that of `l1·Σ|w| + l2·Σw²` added.
pub(crate) fn penalized<'g>(weight: Value<'g>, gradient: Option<Value<'g>>, [l1, l2]: [f32; 2]) -> Option<Value<'g>> {
    let terms = [gradient, (l1 != 0.0).then(|| l1 * weight.sign()), (l2 != 0.0).then(|| 2.0 * l2 * weight)];
    terms.into_iter().flatten().reduce(Value::add)
}
