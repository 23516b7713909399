//! What training keeps beside the parameters. It has their form, so one path saves and restores both.

use super::{Entry, Params};
use crate::files::STATE_PREFIX;
use crate::tensor::Shadow;
use soklyn_runtime::Result;
use soklyn_runtime::device::{Buffer, Device, Runner};
use soklyn_runtime::graph::{Graph, Init, Name, Order, Parameter, Role, Shape, Value};

impl Params {
    pub(crate) fn from_entries(device: &Device, entries: impl IntoIterator<Item = Entry>) -> Self {
        Self { device: device.clone(), entries: entries.into_iter().collect() }
    }
}

impl Entry {
    /// Zeros in this parameter's shape and stored order, under its lock.
    pub(crate) fn companion(&self, purpose: &str) -> Result<Self> {
        let name = format!("{STATE_PREFIX}{purpose}/{}", self.name);
        Ok(Self {
            name,
            parameter: self.parameter,
            buffer: self.buffer.sibling(self.buffer.bytes())?,
            shadow: Shadow::default(),
        })
    }

    /// An `f32` scalar under the lock of `sibling`.
    pub(crate) fn scalar(sibling: &Buffer, name: &str, value: f32) -> Result<Self> {
        let entry = Self::zero(sibling, name, Role::Statistic)?;
        entry.set(value)?;
        Ok(entry)
    }

    /// A `u32` scalar under the lock of `sibling`, which starts at 0.
    pub(crate) fn counter(sibling: &Buffer, name: &str) -> Result<Self> {
        Self::zero(sibling, name, Role::Counter)
    }

    fn zero(sibling: &Buffer, name: &str, role: Role) -> Result<Self> {
        let (shape, stored, init) = (Shape::SCALAR, Order::IDENTITY, Init::Constant(0.0));
        let parameter =
            Parameter { name: Name::EMPTY, shape, stored, init, role, penalties: [0.0; 2], node: 0, slot: 0 };
        Ok(Self {
            name: format!("{STATE_PREFIX}{name}"),
            parameter,
            buffer: sibling.sibling(4)?,
            shadow: Shadow::default(),
        })
    }

    /// The value of a scalar, as its own type. It waits for the device.
    pub(crate) fn get<T: bytemuck::Pod>(&self) -> Result<T> {
        let mut value = T::zeroed();
        self.buffer.read(0, bytemuck::bytes_of_mut(&mut value))?;
        Ok(value)
    }

    /// Writes a scalar of its own type.
    pub(crate) fn set<T: bytemuck::Pod>(&self, value: T) -> Result<()> {
        self.buffer.write(0, bytemuck::bytes_of(&value))
    }
}

/// The buffers that a graph reads as state, each with its slot.
#[derive(Default)]
pub(crate) struct Bindings(Vec<(usize, Buffer)>);

impl Bindings {
    /// An entry's contents when a run starts, in its stored shape. Call it once for each entry.
    pub fn read<'g>(&mut self, graph: &'g Graph<'_>, entry: &Entry) -> Value<'g> {
        let slot = graph.new_slot();
        self.0.push((slot, entry.buffer.clone()));
        graph.input(slot, entry.parameter.stored_type())
    }

    /// Makes an entry receive a value at every run.
    pub fn write(&mut self, value: Value<'_>, entry: &Entry) {
        self.0.push((value.graph().output(value), entry.buffer.clone()));
    }

    pub fn bind(&self, runner: &mut Runner) -> Result<()> {
        self.0.iter().try_for_each(|(slot, buffer)| runner.bind(*slot, buffer))
    }
}
