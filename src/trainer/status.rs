//! "A bad step changes nothing": the device's record of good and refused steps, and its report.

use crate::params::{Bindings, Entry};
use soklyn_runtime::device::Buffer;
use soklyn_runtime::graph::{Graph, INDEX_FLAG, Value};
use soklyn_runtime::{Error, ErrorKind, Result};

pub(super) const BAD_INDEX: &str =
    "a class or token is out of range; each must be below the number of classes, or the size of its table";
const BAD_LOSS: &str = "the loss is not finite; look for a NaN or an infinity in the batch, or lower the learning rate";
const BAD_GRADIENT: &str = "a gradient or a running statistic is not finite; look for extreme values in the batch, or \
                            lower the learning rate";

/// Scalars on the device, so that a step needs no wait to be refused or counted.
pub(crate) struct Status {
    /// Good steps.
    pub steps: Entry,
    /// Steps that changed nothing, reported or not.
    pub skipped: Entry,
    /// Bad steps since the last report.
    unreported: Entry,
    /// The number of the first of those, counting every step from 1.
    first_bad: Entry,
    /// Why that one was bad: a position in [`Checks::reasons`].
    reason: Entry,
}

/// The flags of one graph.
pub(crate) struct Checks {
    /// Raise it if the loss is not finite.
    pub loss: usize,
    /// Raise it if a gradient or a new statistic is not finite.
    pub gradient: usize,
    /// Flags that only explain a bad step, with their words. The first that is raised is reported.
    details: Vec<(usize, String)>,
}

/// How a step ended: scalars that are 0 or 1.
#[derive(Clone, Copy)]
pub(crate) struct Verdict<'g> {
    /// The guard for all that the step writes.
    pub good: Value<'g>,
    /// It will be reported.
    pub bad: Value<'g>,
    /// Neither: a gradient overflowed, and that was excused.
    pub excused: Value<'g>,
}

impl Checks {
    pub fn new(graph: &Graph<'_>) -> Self {
        Self { loss: graph.new_flag(), gradient: graph.new_flag(), details: Vec::new() }
    }

    /// Makes these words the reason for a bad step in which the value is not finite, unless earlier ones apply.
    pub fn explain(&mut self, value: Value<'_>, reason: String) {
        if value.is_f32() {
            let flag = value.graph().new_flag();
            value.graph().raise(flag, value.not_finite());
            self.details.push((flag, reason));
        }
    }

    fn causes(&self) -> impl DoubleEndedIterator<Item = (usize, &str)> {
        let details = self.details.iter().map(|(flag, reason)| (*flag, reason.as_str()));
        [(INDEX_FLAG, BAD_INDEX)]
            .into_iter()
            .chain(details)
            .chain([(self.loss, BAD_LOSS), (self.gradient, BAD_GRADIENT)])
    }

    /// What [`Status::report`] needs to know of this graph.
    pub fn reasons(&self) -> Vec<String> {
        self.causes().map(|(_, reason)| reason.into()).collect()
    }

    /// Why a bad step was bad: a `u32` position in [`reasons`](Self::reasons).
    pub fn cause<'g>(&self, graph: &'g Graph<'_>) -> Value<'g> {
        let flags: Vec<_> = self.causes().map(|(flag, _)| graph.flag(flag)).collect();
        let last = graph.integer(flags.len() as u32 - 1);
        let earlier = flags.iter().enumerate().rev().skip(1);
        earlier.fold(last, |later, (at, flag)| flag.select(graph.integer(at as u32), later))
    }

    /// Reads the flags. Where the scalar `excuse` is 1, a gradient that is not finite skips the step without a report.
    pub fn verdict<'g>(&self, graph: &'g Graph<'_>, excuse: Option<Value<'g>>) -> Verdict<'g> {
        let (fatal, gradient) = (graph.flag(INDEX_FLAG) + graph.flag(self.loss), graph.flag(self.gradient));
        let good = (fatal + gradient).not();
        match excuse.map(|excuse| excuse * gradient * fatal.not()) {
            Some(excused) => Verdict { good, bad: (good + excused).not(), excused },
            None => Verdict { good, bad: good.not(), excused: graph.constant(0.0) },
        }
    }
}

impl Status {
    /// A record of no steps, under the lock of `sibling`.
    pub fn new(sibling: &Buffer) -> Result<Self> {
        let counter = |name| Entry::counter(sibling, name);
        Ok(Self {
            steps: counter("steps")?,
            skipped: counter("skipped")?,
            unreported: counter("unreported")?,
            first_bad: counter("first_bad")?,
            reason: counter("reason")?,
        })
    }

    /// Counts a step. `steps` is what `bindings` has read of [`steps`](Self::steps).
    pub fn trace<'g>(&self, bindings: &mut Bindings, steps: Value<'g>, checks: &Checks, verdict: Verdict<'g>) {
        let graph = steps.graph();
        let [skipped, unreported, first_bad, reason] =
            [&self.skipped, &self.unreported, &self.first_bad, &self.reason].map(|entry| bindings.read(graph, entry));
        let one = graph.integer(1);
        graph.assign(steps, steps + one, verdict.good);

        // One guard for the rest lets a device pass over all of it in a good step.
        let refused = verdict.good.not();
        let is_first = unreported.eq(graph.integer(0));
        graph.assign(skipped, skipped + one, refused);
        graph.assign(unreported, verdict.bad.select(unreported + one, unreported), refused);
        graph.assign(first_bad, is_first.select(steps + skipped + one, first_bad), refused);
        graph.assign(reason, is_first.select(checks.cause(graph), reason), refused);
    }

    /// Waits for the device. Bad steps since the last report are an error, once.
    pub fn report(&self, reasons: &[String]) -> Result<()> {
        let others = match self.unreported.get::<u32>()? {
            0 => return Ok(()),
            1 => String::new(),
            2 => " (as was 1 later step)".into(),
            count => format!(" (as were {} later steps)", count - 1),
        };
        let step = self.first_bad.get::<u32>()?;
        let reason = reasons.get(self.reason.get::<u32>()? as usize).map_or(BAD_GRADIENT, String::as_str);
        self.forget()?;
        Err(Error::new(ErrorKind::BadStep, format!("step {step} was skipped{others}: {reason}")))
    }

    /// Drops what has not been reported.
    pub fn forget(&self) -> Result<()> {
        self.unreported.set(0u32)
    }
}
