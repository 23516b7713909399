//! The program that picks a batch out of samples on a device, and augments it.

use crate::batch::{RawBatch, SampleType};
use crate::{Device, Result, Value};
use soklyn_runtime::compile::{Options, compile};
use soklyn_runtime::device::{Buffer, Runner};
use soklyn_runtime::graph::{Graph, Shape, Type, record};
use soklyn_runtime::scalar::DType;

/// Places in an image are computed in `f32`, which counts exactly up to here.
pub(super) const MAX_PIXELS: usize = 1 << 24;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Augmentation {
    pub flip: bool,
    pub padding: usize,
}

/// What the program works on.
pub(super) struct Plan {
    pub samples: [SampleType; 2],
    /// How many samples lie on the device, and how many make a full batch.
    pub stored: usize,
    pub capacity: usize,
    pub augmentation: Augmentation,
    /// An input as planes, height and width.
    pub image: [usize; 3],
}

pub(super) struct Gather {
    /// The inputs and the targets to pick from.
    pub stores: [Buffer; 2],
    indices: Buffer,
    runner: Runner,
    places: Places,
}

struct Places {
    rows_word: usize,
    key_word: usize,
    indices: usize,
    stores: [usize; 2],
    outputs: [usize; 2],
}

impl Gather {
    pub(super) fn new(device: &Device, plan: &Plan) -> Result<Self> {
        let (recording, places) = record(&[], |graph| trace(graph, plan))?;
        let program = compile(&recording.nodes, recording.words, device, &Options::default())?;
        let mut runner = Runner::new(device, program)?;
        let store = |sample: SampleType| Buffer::new(device, plan.stored * sample.elements() * sample.dtype.bytes());
        let stores = [store(plan.samples[0])?, store(plan.samples[1])?];
        let indices = Buffer::new(device, plan.capacity * size_of::<u32>())?;
        runner.bind(places.indices, &indices)?;
        places.stores.iter().zip(&stores).try_for_each(|(&slot, store)| runner.bind(slot, store))?;
        Ok(Self { stores, indices, runner, places })
    }

    /// Fills the batches with the stored samples at `indices`. The key decides the augmentation.
    pub(super) fn run(&mut self, indices: &[u32], key: u32, batches: [&mut RawBatch; 2]) -> Result<()> {
        self.indices.write(0, bytemuck::cast_slice(indices))?;
        self.runner.set_word(self.places.rows_word, indices.len() as u32);
        self.runner.set_word(self.places.key_word, key);
        for (&slot, batch) in self.places.outputs.iter().zip(batches) {
            self.runner.bind(slot, &batch.buffer)?;
            batch.rows = indices.len();
        }
        self.runner.run()
    }
}

fn trace(graph: &Graph<'_>, plan: &Plan) -> Places {
    let (rows_word, key_word) = (graph.new_word(), graph.new_word());
    let (indices, stores) = (graph.new_slot(), [graph.new_slot(), graph.new_slot()]);
    graph.set_random_key(graph.word(key_word, DType::U32));
    let chosen = graph.batch(indices, rows_word, plan.capacity, &[], DType::U32);
    let [inputs, targets] = [0, 1].map(|side| {
        let sample = plan.samples[side];
        let shape = Shape::of([plan.stored, sample.elements()]);
        graph.input(stores[side], Type { dtype: sample.dtype, shape, rows: None }).index_select(0, chosen)
    });
    let inputs = augmented(inputs, chosen, plan);
    Places { rows_word, key_word, indices, stores, outputs: [graph.output(inputs), graph.output(targets)] }
}

/// `per_sample` has one element for each sample, and lends its shape to the random numbers.
fn augmented<'g>(images: Value<'g>, per_sample: Value<'g>, plan: &Plan) -> Value<'g> {
    let (Augmentation { flip, padding }, [planes, height, width]) = (plan.augmentation, plan.image);
    if plan.augmentation == Augmentation::default() {
        return images;
    }
    // For each place along an axis: where its pixel comes from, and whether that lies in the padding.
    let sources = |size: usize, flip: bool| {
        let last = (size - 1) as f32;
        let mut source = per_sample.expand(&[size]).positions(0).to_f32();
        if flip {
            source = per_sample.uniform_like().lt(source.constant(0.5)).select(source.neg().shift(last), source);
        }
        let offset = per_sample.uniform_like().scale((2 * padding + 1) as f32).to_u32().to_f32();
        let source = source + offset.shift(-(padding as f32));
        let nearest = source.clamp(0.0, last);
        (nearest, nearest.ne(source))
    };
    let ((rows, rows_outside), (columns, columns_outside)) = (sources(height, false), sources(width, flip));
    let pixels = (rows.scale(width as f32).unsqueeze(1) + columns).to_u32();
    let flat = [planes, height * width];
    let moved = images.reshape(&flat).gather(1, pixels.reshape(&[1, flat[1]]).expand(&flat));
    moved.reshape(&plan.image).masked_fill(rows_outside.unsqueeze(1) + columns_outside, 0.0)
}
