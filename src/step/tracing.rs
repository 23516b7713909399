//! What tensor code has asked to change while it is traced: parameters, statistics and optimizer state.
//!
//! A change makes a new tensor stand for the buffer, so later code sees it. The buffers are written when the program
//! ends, under one guard.

use crate::batch::RawBatch;
use crate::params::Entry;
use crate::tensor::extend::random_key;
use crate::tensor::lower::{Pending, Replay};
use crate::tensor::record::{Origin, Record, next_number};
use crate::tensor::{Site, Tensor, located, run_cached, worth_keeping};
use crate::trainer::status::Checks;
use soklyn_runtime::device::{Buffer, Device};
use soklyn_runtime::graph::{Type, Value, record};
use soklyn_runtime::program::RowRule;
use soklyn_runtime::{Error, ErrorKind, Result};
use std::cell::RefCell;
use std::sync::Arc;

thread_local! {
    static OPEN: RefCell<Option<Tracing>> = const { RefCell::new(None) };
}

pub(crate) struct Tracing {
    /// Above the number of every record made before it.
    pub id: u64,
    pub row_rules: Vec<RowRule>,
    /// The seed of a `Step`, and its count of good runs.
    random: Option<(u64, Entry)>,
    draws: u64,
    states: Vec<Tracked>,
    /// Records that raise a flag.
    checks: Vec<Arc<Record>>,
}

/// A buffer's contents when the program starts, and at this point of the code.
struct Tracked {
    start: Arc<Record>,
    now: Arc<Record>,
}

impl Tracing {
    /// Looks at this thread's open trace. `work` must not use tensors.
    pub fn with<R>(work: impl FnOnce(&mut Self) -> R) -> Option<R> {
        OPEN.with_borrow_mut(|open| open.as_mut().map(work))
    }

    pub fn is_open() -> bool {
        Self::with(|_| ()).is_some()
    }

    /// Opens a trace for as long as `work` takes.
    pub(super) fn during<R>(
        random: Option<(u64, Entry)>,
        site: Site,
        work: impl FnOnce() -> Result<R>,
    ) -> Result<(R, Self)> {
        struct CloseOnPanic;
        impl Drop for CloseOnPanic {
            fn drop(&mut self) {
                OPEN.take();
            }
        }
        if Self::is_open() {
            return Err(located(site, Error::invalid("a step cannot be made inside the closure of another")));
        }
        let (row_rules, states, checks) = Default::default();
        OPEN.set(Some(Self { id: next_number(), row_rules, random, draws: 0, states, checks }));
        let _close = CloseOnPanic;
        Ok((work()?, OPEN.take().expect("only this function closes a trace")))
    }

    /// A leaf that exists only in the open trace.
    pub fn leaf(device: &Device, ty: Type, origin: Origin, site: Site) -> Record {
        let mut leaf = Record::leaf(device, ty, origin, site);
        leaf.step = Self::with(|tracing| tracing.id);
        leaf
    }

    /// The tensor for a step's input. Its row count is the word with its position.
    pub(super) fn argument(position: usize, batch: &RawBatch, site: Site) -> Result<Tensor> {
        let RawBatch { buffer, capacity, sample, .. } = batch;
        let ty = record(&[], |graph| graph.batch(0, position, *capacity, sample.dims, sample.dtype).ty())?.1;
        let mut leaf = Self::leaf(buffer.device(), ty, Origin::Argument(position), site);
        leaf.tracked = ty.dtype == soklyn_runtime::scalar::DType::F32;
        Ok(Tensor(Ok(Arc::new(leaf))))
    }

    /// The contents of a buffer at this point of the open trace. No gradient flows through them.
    pub fn state(buffer: &Buffer, ty: Type, site: Site) -> Tensor {
        let start = Arc::new(Self::leaf(buffer.device(), ty, Origin::State(buffer.clone()), site));
        Tensor(Ok(Self::with(|tracing| tracing.tracked(&start).now.clone()).unwrap_or(start)))
    }

    /// Gives a buffer new contents, for the code that follows and when the program ends.
    pub fn assign(buffer: &Buffer, ty: Type, value: Tensor, site: Site) -> Result<()> {
        let (start, now) =
            (Arc::new(Self::leaf(buffer.device(), ty, Origin::State(buffer.clone()), site)), value.detach().0?);
        buffer.device().require_same(&now.device).map_err(|error| located(site, error))?;
        Self::with(|tracing| tracing.tracked(&start).now = now);
        Ok(())
    }

    /// Makes the program run a record that raises a flag.
    pub fn check(raise: Tensor) -> Result<()> {
        let raise = raise.0?;
        Self::with(|tracing| tracing.checks.push(raise));
        Ok(())
    }

    /// The count of good runs and a key of its own for one use of random numbers; `None` outside a `Step`.
    pub fn next_draw(site: Site) -> Option<(Tensor, u32)> {
        let (count, key) = Self::with(|tracing| {
            tracing.draws += 1;
            tracing.random.as_ref().map(|(seed, count)| (count.clone(), random_key(*seed, tracing.draws)))
        })??;
        Some((Self::state(&count.buffer, count.parameter.stored_type(), site), key))
    }

    fn tracked(&mut self, start: &Arc<Record>) -> &mut Tracked {
        let is_same = |known: &Tracked| matches!((&known.start.origin, &start.origin), (Origin::State(a), Origin::State(b)) if a.is(b));
        let position = self.states.iter().position(is_same).unwrap_or_else(|| {
            self.states.push(Tracked { start: start.clone(), now: start.clone() });
            self.states.len() - 1
        });
        &mut self.states[position]
    }

    fn changes(&self) -> impl Iterator<Item = &Tracked> {
        self.states.iter().filter(|state| !Arc::ptr_eq(&state.start, &state.now))
    }

    /// The records that the program must compute for its effects.
    pub(super) fn roots(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.changes().flat_map(|state| [&state.start, &state.now]).chain(&self.checks)
    }

    pub(super) fn write_back<'g>(&self, replay: &Replay<'_, 'g>, guard: Value<'g>) {
        self.changes()
            .for_each(|state| guard.graph().assign(replay.value(&state.start), replay.value(&state.now), guard));
    }

    /// Refuses a record that a step cannot use.
    pub(super) fn admit(&self, record: &Record) -> Result<()> {
        if record.step.is_some_and(|step| step != self.id) {
            return Err(Error::invalid("the closure uses a tensor from the closure of another step"));
        }
        if record.step.is_none() && matches!(record.origin, Origin::Parameter(_)) {
            return Err(Error::invalid(format!(
                "the closure uses a parameter as it was at {}:{}, before the step, so it would never see an update; \
                 move that call into the closure",
                record.site.file(),
                record.site.line()
            )));
        }
        Ok(())
    }
}

/// Runs code that changes state: as part of the open step, or else at once, waiting to learn whether it was good.
pub(crate) fn change_state(device: &Device, site: Site, work: impl FnOnce() -> Result<()>) -> Result<()> {
    if Tracing::is_open() {
        return work();
    }
    let ((), tracing) = Tracing::during(None, site, work)?;
    let pending = Pending::under(&tracing.roots().collect::<Vec<_>>());
    let kept = worth_keeping(&pending.visits, &[], tracing.id);
    let (recording, (sources, slots, reasons)) = record(&[], |graph| {
        let checks = Checks::new(graph);
        let replay = pending.replay(graph, true);
        let good = checks.verdict(graph, None).good;
        tracing.write_back(&replay, good);
        let verdict = good.select(graph.integer(u32::MAX), checks.cause(graph));
        let results = kept.iter().map(|record| replay.value(record)).chain([verdict]);
        let slots: Vec<_> = results.map(|value| (graph.output(value), value.elements())).collect();
        (replay.sources, slots, checks.reasons())
    })?;
    let blocks = run_cached(device, recording, &sources, &slots)?;
    let mut verdict = [0; size_of::<u32>()];
    blocks[kept.len()].buffer().read(0, &mut verdict)?;
    if let Some(reason) = reasons.get(u32::from_ne_bytes(verdict) as usize) {
        return Err(located(site, Error::new(ErrorKind::BadStep, format!("the update was skipped: {reason}"))));
    }
    pending.settle(&kept, blocks);
    Ok(())
}
