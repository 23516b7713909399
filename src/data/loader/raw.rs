//! A loader without its types: the order of an epoch, and where each batch comes from.

use super::gather::{Augmentation, Gather, MAX_PIXELS, Plan};
use super::prefetch::Prefetch;
use super::rows::Rows;
use crate::batch::{RawBatch, SampleType};
use crate::data::random;
use crate::{Device, Error, ErrorKind, Result};
use soklyn_runtime::program::MAX_ELEMENTS;
use soklyn_runtime::scalar::DType;
use std::fmt;
use std::sync::Arc;

/// A data set stays on the device if that has this many times its size free.
const ROOM_NEEDED: usize = 4;
/// About how many values are read and uploaded at once.
const UPLOAD_VALUES: usize = 1 << 18;

#[derive(Clone, Copy, Default)]
pub(crate) struct Options {
    pub augmentation: Augmentation,
    pub drop_last: bool,
    pub streaming: bool,
}

pub(crate) struct RawLoader {
    pub data: Arc<dyn Rows>,
    device: Device,
    samples: [SampleType; 2],
    capacity: usize,
    seed: Option<u64>,
    options: Options,
    /// `None` until the first epoch starts.
    feed: Option<Feed>,
    order: Vec<u32>,
    epoch_key: u64,
    next_batch: usize,
}

enum Feed {
    Resident(Gather),
    /// The gather, if there is one, augments the batch that has just been uploaded.
    Streamed(Option<Prefetch>, Option<Gather>),
}

impl RawLoader {
    pub(super) fn new(data: Arc<dyn Rows>, batches: [&RawBatch; 2], seed: Option<u64>) -> Result<Self> {
        if !(1..=u32::MAX as usize).contains(&data.count()) {
            return Err(Error::invalid(format!(
                "the data set has {} samples; a loader takes 1 to 2³² - 1",
                data.count()
            )));
        }
        let samples = batches.map(|batch| batch.sample);
        check_shape("inputs", data.shapes()[0], samples[0])?;
        check_shape("targets", data.shapes()[1], samples[1])?;
        let (device, capacity) = (batches[0].buffer.device().clone(), batches[0].capacity);
        let (options, order) = (Options::default(), Vec::new());
        Ok(Self { data, device, samples, capacity, seed, options, feed: None, order, epoch_key: 0, next_batch: 0 })
    }

    pub(super) fn options_mut(&mut self) -> &mut Options {
        self.feed = None;
        &mut self.options
    }

    /// The number of samples in an epoch.
    pub(crate) fn rows(&self) -> usize {
        let count = self.data.count();
        if self.options.drop_last { count - count % self.capacity } else { count }
    }

    pub(crate) fn batches(&self) -> usize {
        self.rows().div_ceil(self.capacity)
    }

    /// The number of samples in the first batches of an epoch.
    pub(crate) fn rows_in(&self, batches: usize) -> usize {
        self.rows().min(batches * self.capacity)
    }

    /// Checks the options, and uploads the data set if it is to stay on the device.
    pub(crate) fn prepare(&mut self) -> Result<()> {
        if self.rows() == 0 {
            let (count, capacity) = (self.data.count(), self.capacity);
            return Err(Error::invalid(format!("{count} samples fill no batch of {capacity}; remove `drop_last`")));
        }
        if self.feed.is_none() {
            self.feed = Some(self.open_feed()?);
        }
        Ok(())
    }

    /// Makes `first_batch` of an epoch the next batch.
    pub(crate) fn start(&mut self, epoch: usize, first_batch: usize) -> Result<()> {
        self.prepare()?;
        self.epoch_key = random::mix(random::mix(self.seed.unwrap_or(0), 0), epoch as u64);
        self.order.clear();
        self.order.extend(0..self.data.count() as u32);
        if self.seed.is_some() {
            random::shuffle(&mut self.order, self.epoch_key);
        }
        self.order.truncate(self.rows());
        self.next_batch = first_batch;
        if let Some(Feed::Streamed(prefetch, _)) = &mut self.feed {
            let remaining = self.order.get(first_batch * self.capacity..).unwrap_or(&[]);
            *prefetch = Some(Prefetch::start(&self.data, remaining.into(), self.capacity)?);
        }
        Ok(())
    }

    /// Writes the next batch of the epoch; `false` if there is none.
    pub(crate) fn fill(&mut self, batches: [&mut RawBatch; 2]) -> Result<bool> {
        let Some(indices) = self.order.chunks(self.capacity).nth(self.next_batch) else { return Ok(false) };
        let key = random::mix(!self.epoch_key, self.next_batch as u64) as u32;
        match &mut self.feed {
            Some(Feed::Resident(gather)) => gather.run(indices, key, batches)?,
            Some(Feed::Streamed(Some(prefetch), None)) => {
                let mut sides = batches.into_iter().zip(prefetch.next()?);
                sides.try_for_each(|(batch, values)| batch.write(bytemuck::cast_slice(&values)))?;
            }
            Some(Feed::Streamed(Some(prefetch), Some(gather))) => {
                let mut sides = gather.stores.iter().zip(prefetch.next()?);
                sides.try_for_each(|(store, values)| store.write(0, bytemuck::cast_slice(&values)))?;
                gather.run(&Vec::from_iter(0..indices.len() as u32), key, batches)?;
            }
            _ => return Ok(false),
        }
        self.next_batch += 1;
        Ok(true)
    }

    fn open_feed(&self) -> Result<Feed> {
        let values = self.data.count().saturating_mul(self.sample_values());
        let fits = values <= MAX_ELEMENTS && values * size_of::<u32>() <= self.device.memory()?.0 / ROOM_NEEDED;
        if fits && !self.options.streaming {
            match self.gather(self.data.count()) {
                // Another program may have taken the memory since.
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {}
                gather => return self.upload(gather?).map(Feed::Resident),
            }
        }
        let augments = self.options.augmentation != Augmentation::default();
        Ok(Feed::Streamed(None, augments.then(|| self.gather(self.capacity)).transpose()?))
    }

    fn sample_values(&self) -> usize {
        self.samples.iter().map(SampleType::elements).sum()
    }

    fn upload(&self, gather: Gather) -> Result<Gather> {
        let (count, chunk_rows) = (self.data.count(), UPLOAD_VALUES.div_ceil(self.sample_values()));
        let mut chunks = Prefetch::start(&self.data, (0..count as u32).collect(), chunk_rows)?;
        for first in (0..count).step_by(chunk_rows) {
            for ((store, sample), values) in gather.stores.iter().zip(self.samples).zip(chunks.next()?) {
                store.write(first * sample.elements() * size_of::<u32>(), bytemuck::cast_slice(&values))?;
            }
        }
        Ok(gather)
    }

    fn gather(&self, stored: usize) -> Result<Gather> {
        let (samples, capacity, augmentation) = (self.samples, self.capacity, self.options.augmentation);
        Gather::new(&self.device, &Plan { samples, stored, capacity, augmentation, image: self.image_shape()? })
    }

    /// An input as planes, height and width. A network that takes flat inputs leaves it to the data set to tell.
    fn image_shape(&self) -> Result<[usize; 3]> {
        let (input, augmentation) = (self.samples[0], self.options.augmentation);
        let shape = if input.dims.len() >= 2 { input.dims } else { self.data.shapes()[0] };
        match *shape {
            _ if augmentation == Augmentation::default() => Ok([1, 1, input.elements()]),
            [.., height, width] if augmentation.padding >= height.min(width) => Err(Error::invalid(format!(
                "a crop with padding {} could miss a {height}x{width} image; use less padding",
                augmentation.padding
            ))),
            [.., height, width] if height * width > MAX_PIXELS => Err(Error::invalid(format!(
                "images over {MAX_PIXELS} pixels cannot be flipped or cropped; scale them down"
            ))),
            [.., height, width] if input.dtype == DType::F32 => {
                Ok([input.elements() / (height * width), height, width])
            }
            _ => Err(Error::invalid(format!(
                "inputs of shape {input} are no images, so they cannot be flipped or cropped"
            ))),
        }
    }
}

/// Axes of size 1 and flattening change no value's meaning, but another order of axes does.
fn check_shape(what: &str, found: &[usize], wanted: SampleType) -> Result<()> {
    let long_axes = |shape: &[usize]| Vec::from_iter(shape.iter().copied().filter(|&size| size != 1));
    let (ours, theirs) = (long_axes(found), long_axes(wanted.dims));
    let same_count = found.iter().try_fold(1usize, |count, &size| count.checked_mul(size)) == Some(wanted.elements());
    if same_count && (ours == theirs || ours.len() < 2 || theirs.len() < 2) {
        return Ok(());
    }
    let remedy = if same_count { "reorder the axes, as `Array::channels_first` does" } else { "change one of them" };
    let wanted = wanted.dims;
    Err(Error::invalid(format!("the data set's {what} have shape {found:?}, but a batch holds {wanted:?}; {remedy}")))
}

/// All that decides which samples a batch holds.
impl fmt::Display for RawLoader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Augmentation { flip, padding } = self.options.augmentation;
        write!(f, "{} of {} samples in batches of {}", self.rows(), self.data.count(), self.capacity)?;
        self.seed.map_or(Ok(()), |seed| write!(f, ", shuffled with seed {seed}"))?;
        f.write_str(if flip { ", flipped" } else { "" })?;
        if padding > 0 { write!(f, ", cropped with padding {padding}") } else { Ok(()) }
    }
}
