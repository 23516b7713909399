//! The graph of one training step: forward, loss, gradients, checks, and the guarded writes.

use super::Settings;
use super::objective::{Feed, Objective, Traced};
use super::scaling::LossScale;
use super::state::{Accumulation, State};
use super::status::Checks;
use crate::optim::{Trained, penalized};
use crate::params::Bindings;
use soklyn_runtime::graph::{Graph, Message, Mode, Parameter, Value, gradients};
use soklyn_runtime::scalar::{DType, Precision};

/// What the host needs to run a step's program.
pub(super) struct Controls {
    pub feed: Feed,
    pub seed_word: usize,
    /// One for each optimizer.
    pub rate_words: Vec<usize>,
    pub reasons: Vec<String>,
}

/// Pairs of a piece of state and its new value.
type Writes<'g> = Vec<(Value<'g>, Value<'g>)>;

pub(super) fn trace(
    graph: &Graph<'_>,
    objective: &Objective,
    settings: &Settings,
    state: &State,
) -> (Controls, Bindings) {
    let mut step = Step { graph, settings, state, bindings: Bindings::default(), checks: Checks::new(graph) };
    let steps = step.bindings.read(graph, &state.status.steps);
    let scale = (settings.precision == Precision::F16).then(|| step.bindings.read(graph, &state.scale.factor));
    let seed_word = graph.new_word();
    let rate_words: Vec<_> = settings.updater.rules.iter().map(|_| graph.new_word()).collect();

    // The key follows the good steps alone, so a bad step does not even use up a dropout mask.
    graph.set_mode(Mode::Train);
    graph.set_random_key(graph.word(seed_word, DType::U32).hash(steps));
    let traced = objective.trace(graph);
    let parameters = graph.parameters();
    // Otherwise the graph has failed, or is out of room and will be traced again, or binding it will fail.
    if parameters.len() == state.frozen.len() && !graph.has_failed() {
        let rates: Vec<_> = rate_words.iter().map(|&word| graph.word(word, DType::F32)).collect();
        let mut writes = step.statistics(&parameters);
        let gradients = step.gradients(&traced, &parameters, scale);
        writes.extend(step.updates(&parameters, gradients, &rates, steps, traced.rows));
        writes.extend(step.mean_loss(&traced));

        let verdict = step.checks.verdict(graph, scale.map(LossScale::can_fall));
        writes.into_iter().for_each(|(old, new)| graph.assign(old, new, verdict.good));
        let last_loss = step.bindings.read(graph, &state.loss);
        graph.assign(last_loss, traced.loss, if scale.is_some() { verdict.bad.not() } else { verdict.good });
        state.status.trace(&mut step.bindings, steps, &step.checks, verdict);
        scale.inspect(|&factor| state.scale.trace(&mut step.bindings, factor, verdict));
    }
    (Controls { feed: traced.feed, seed_word, rate_words, reasons: step.checks.reasons() }, step.bindings)
}

struct Step<'g, 'a> {
    graph: &'g Graph<'g>,
    settings: &'a Settings,
    state: &'a State,
    bindings: Bindings,
    checks: Checks,
}

impl<'g> Step<'g, '_> {
    /// The new running statistics that layers asked for.
    fn statistics(&self, parameters: &[Parameter]) -> Writes<'g> {
        let frozen: Vec<_> = parameters.iter().zip(&self.state.frozen).filter(|(_, frozen)| **frozen).collect();
        let mut writes = self.graph.updates();
        writes.retain(|(old, _)| frozen.iter().all(|(parameter, _)| parameter.node != old.id()));
        for (_, new) in writes.iter().filter(|(_, new)| new.is_f32()) {
            self.graph.raise(self.checks.gradient, new.not_finite());
        }
        writes
    }

    /// The checked gradient of the loss for each learner; `None` if the loss does not depend on it.
    fn gradients(
        &mut self,
        traced: &Traced<'g>,
        parameters: &[Parameter],
        scale: Option<Value<'g>>,
    ) -> Vec<Option<Value<'g>>> {
        let graph = self.graph;
        let learners = || self.state.learners.iter().map(|learner| &parameters[learner.index]);
        let weights: Vec<_> = learners().map(|parameter| graph.value(parameter.node)).collect();
        let found = gradients(traced.loss, scale.unwrap_or(graph.constant(1.0)), &weights);
        if found.iter().all(Option::is_none) {
            graph.fail(Message::new("there is nothing to train: the loss depends on no parameter that is not frozen"));
        }
        graph.raise(self.checks.loss, traced.loss.not_finite());
        found.iter().flatten().for_each(|gradient| graph.raise(self.checks.gradient, gradient.not_finite()));

        if self.settings.diagnose {
            self.explain_forward(traced);
            // The backward pass reaches the last parameter first.
            for (parameter, gradient) in learners().zip(&found).rev().filter_map(|(p, g)| Some((p, (*g)?))) {
                let reason = format!("the gradient of `{}` is the first that is not finite", parameter.name.as_str());
                self.checks.explain(gradient, reason);
            }
        }
        let unscaled = |gradient: Value<'g>| scale.map_or(gradient, |scale| gradient * scale.recip());
        found.into_iter().map(|gradient| gradient.map(unscaled)).collect()
    }

    fn explain_forward(&mut self, traced: &Traced<'g>) {
        for (what, values) in [("input", &traced.inputs), ("target", &traced.targets)] {
            for (index, &value) in values.iter().enumerate() {
                let which = if values.len() > 1 { format!("{what} {}", index + 1) } else { format!("the {what}") };
                self.checks.explain(value, format!("{which} holds a NaN or an infinity"));
            }
        }
        for layer in self.graph.layers() {
            let (name, text) = (layer.name.as_str(), layer.text);
            let reason = format!("layer `{name}`, `{text}`, is the first to give a NaN or an infinity");
            self.checks.explain(self.graph.value(layer.output), reason);
        }
        self.checks.explain(traced.loss, "the loss is not finite, although the network's output is".into());
    }

    /// The new weights and optimizer state.
    fn updates(
        &mut self,
        parameters: &[Parameter],
        mut gradients: Vec<Option<Value<'g>>>,
        rates: &[Value<'g>],
        steps: Value<'g>,
        rows: Value<'g>,
    ) -> Writes<'g> {
        let (graph, mut writes) = (self.graph, Vec::new());
        let (done, is_due) = match &self.state.accumulation {
            Some(accumulation) => self.accumulate(accumulation, &mut gradients, rows, &mut writes),
            None => (steps, graph.constant(1.0)),
        };
        let mut before = Vec::new();
        for (learner, gradient) in self.state.learners.iter().zip(gradients) {
            let parameter = &parameters[learner.index];
            let weight = graph.value(parameter.node);
            // Like PyTorch's optimizers, this passes over a parameter that has no gradient.
            let Some(gradient) = penalized(weight, gradient, parameter.penalties) else { continue };
            let moments = learner.moments.iter().map(|moment| self.bindings.read(graph, moment)).collect();
            before.push(Trained { rule: learner.rule, weight, gradient, moments });
        }
        let mut after = before.clone();
        self.settings.updater.update(&mut after, rates, done, self.checks.gradient);
        for (old, new) in before.into_iter().zip(after) {
            let pairs = [(old.weight, new.weight)].into_iter().chain(old.moments.into_iter().zip(new.moments));
            writes.extend(pairs.map(|(old, new)| (old, is_due.select(new, old))));
        }
        writes
    }

    /// Replaces each gradient with its mean over the rows since the last update. Returns the count of updates, and
    /// whether this step makes one.
    fn accumulate(
        &mut self,
        accumulation: &Accumulation,
        gradients: &mut [Option<Value<'g>>],
        rows: Value<'g>,
        writes: &mut Writes<'g>,
    ) -> (Value<'g>, Value<'g>) {
        let graph = self.graph;
        let [updates, steps, earlier_rows] =
            [&accumulation.updates, &accumulation.steps, &accumulation.rows].map(|e| self.bindings.read(graph, e));
        let (one, all_rows) = (graph.integer(1), earlier_rows + rows);
        let is_due = (steps + one).ge(graph.integer(self.settings.accumulate as u32));
        writes.push((updates, is_due.select(updates + one, updates)));
        writes.push((steps, is_due.select(graph.integer(0), steps + one)));
        writes.push((earlier_rows, all_rows.masked_fill(is_due, 0.0)));
        for (gradient, sum) in gradients.iter_mut().zip(&accumulation.sums) {
            let Some(gradient) = gradient else { continue };
            let earlier = self.bindings.read(graph, sum);
            let total = earlier + *gradient * rows;
            graph.raise(self.checks.gradient, total.not_finite());
            writes.push((earlier, total.masked_fill(is_due, 0.0)));
            *gradient = total * all_rows.recip();
        }
        (updates, is_due)
    }

    /// A running mean rather than a sum, which an `f32` could not keep adding to.
    fn mean_loss(&mut self, traced: &Traced<'g>) -> Writes<'g> {
        let [mean, rows] = [&self.state.mean_loss, &self.state.mean_rows].map(|e| self.bindings.read(self.graph, e));
        let all_rows = rows + traced.rows;
        vec![(mean, mean + (traced.loss - mean) * (traced.rows / all_rows)), (rows, all_rows)]
    }
}
