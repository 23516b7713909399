//! The loss in evaluation mode.

use super::objective::{Feed, Objective};
use super::status::BAD_INDEX;
use crate::batch::RawBatch;
use crate::params::{Bindings, Entry};
use soklyn_runtime::compile::Options;
use soklyn_runtime::device::{Buffer, Runner};
use soklyn_runtime::graph::{INDEX_FLAG, record};
use soklyn_runtime::{Error, ErrorKind, Result};

pub(super) struct Evaluation {
    runner: Runner,
    feed: Feed,
    loss: Entry,
    bad_index: Entry,
    /// The network's first output, if it is kept.
    output: Option<RawBatch>,
}

impl Evaluation {
    pub fn new(objective: &Objective, keep_output: bool) -> Result<Self> {
        // Under the network's lock, writing the results would make its weights look changed.
        let lock = Buffer::new(objective.params.device(), 0)?;
        let (loss, bad_index) = (Entry::scalar(&lock, "loss", 0.0)?, Entry::scalar(&lock, "bad_index", 0.0)?);
        let (recording, (feed, bindings, slot)) = record(&[], |graph| {
            let (traced, mut bindings) = (objective.trace(graph), Bindings::default());
            bindings.write(traced.loss, &loss);
            bindings.write(graph.flag(INDEX_FLAG), &bad_index);
            (traced.feed, bindings, keep_output.then(|| graph.output(traced.outputs[0])))
        })?;
        let constant_slots = recording.parameters.iter().map(|parameter| parameter.slot).collect();
        let mut runner = objective.load(&recording, &bindings, &Options { constant_slots, ..Options::default() })?;
        let output = slot.map(|slot| {
            let batch = RawBatch::new(lock.device(), objective.capacity, objective.definition.outputs[0])?;
            runner.bind(slot, &batch.buffer).map(|()| batch)
        });
        Ok(Self { output: output.transpose()?, runner, feed, loss, bad_index })
    }

    /// Copies the kept output of the last run, which had so many rows.
    pub fn read_output(&mut self, rows: usize, values: &mut Vec<f32>) -> Result<()> {
        let Some(output) = &mut self.output else { return Ok(()) };
        output.rows = rows;
        values.resize(output.elements(), 0.0);
        output.read(bytemuck::cast_slice_mut(values))
    }

    pub fn run(&mut self, inputs: &[&RawBatch], targets: &[&RawBatch]) -> Result<f32> {
        self.feed.run(&mut self.runner, inputs, targets)?;
        let loss: f32 = self.loss.get()?;
        if self.bad_index.get::<f32>()? != 0.0 {
            return Err(Error::new(ErrorKind::BadStep, format!("cannot evaluate: {BAD_INDEX}")));
        } else if !loss.is_finite() {
            let message = format!("cannot evaluate: the loss is {loss}; look for a NaN or an infinity in the batch");
            return Err(Error::new(ErrorKind::BadStep, message));
        }
        Ok(loss)
    }
}
