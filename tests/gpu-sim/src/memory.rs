//! Allocations, and the address space that holds them.

use crate::error::{Result, error};
use std::alloc::Layout;
use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Fresh memory holds this byte, which makes a NaN of every float type.
pub const POISON: u8 = 0xff;
const ALIGNMENT: usize = 256;
/// Unmapped bytes after each device allocation, so that an overrun cannot land in the next.
const GAP: u64 = 1 << 20;

/// Device addresses are never reused, and lie where the host maps nothing.
static NEXT_DEVICE_ADDRESS: AtomicU64 = AtomicU64::new(0x1000_0000_0000);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Device,
    /// Page-locked host memory, which has the same address on the host and the device.
    Pinned,
    /// A module's `.global` or `.const` variable.
    Variable,
}

/// A block of memory that the device can address.
pub struct Allocation {
    pub address: u64,
    pub bytes: usize,
    pub kind: Kind,
    pub context: usize,
    /// The host thread that allocated it.
    pub owner: usize,
    data: NonNull<u8>,
}

// SAFETY: the bytes are plain data, reached only through raw pointers. As with real device memory, it is the client
// that orders the accesses of different threads, through streams.
unsafe impl Send for Allocation {}
// SAFETY: as for `Send`.
unsafe impl Sync for Allocation {}

impl Allocation {
    /// Allocates `bytes` of poison.
    pub fn new(bytes: usize, kind: Kind, context: usize, owner: usize) -> Result<Self> {
        let data = layout(bytes).and_then(|layout| {
            // SAFETY: `layout` never has a size of zero.
            NonNull::new(unsafe { std::alloc::alloc(layout) })
        });
        let data = data.ok_or_else(|| error!(OutOfMemory, "the host cannot provide {bytes} bytes"))?;
        // SAFETY: `data` was just allocated with room for `bytes`.
        unsafe { data.write_bytes(POISON, bytes) };
        let address = match kind {
            Kind::Pinned => data.as_ptr().expose_provenance() as u64,
            _ => NEXT_DEVICE_ADDRESS.fetch_add((bytes as u64).next_multiple_of(GAP) + GAP, Ordering::Relaxed),
        };
        Ok(Self { address, bytes, kind, context, owner, data })
    }

    pub fn range(&self) -> Range<u64> {
        self.address..self.address + self.bytes as u64
    }

    /// Where the host keeps the byte at a device address within this allocation.
    pub fn host(&self, address: u64) -> *mut u8 {
        self.data.as_ptr().wrapping_add((address - self.address) as usize)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some(layout) = layout(self.bytes) {
            // SAFETY: `new` allocated `data` with this layout.
            unsafe { std::alloc::dealloc(self.data.as_ptr(), layout) };
        }
    }
}

fn layout(bytes: usize) -> Option<Layout> {
    Layout::from_size_align(bytes.max(1), ALIGNMENT).ok()
}

/// The live allocations by address. A clone is a cheap snapshot that keeps its allocations alive.
#[derive(Clone, Default)]
pub struct AddressSpace(Arc<BTreeMap<u64, Arc<Allocation>>>);

impl AddressSpace {
    pub fn insert(&mut self, allocation: Allocation) {
        Arc::make_mut(&mut self.0).insert(allocation.address, Arc::new(allocation));
    }

    pub fn remove(&mut self, address: u64) -> Option<Arc<Allocation>> {
        Arc::make_mut(&mut self.0).remove(&address)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Allocation> {
        self.0.values().map(|allocation| &**allocation)
    }

    /// The allocation that holds all of `bytes` from `address`.
    pub fn find(&self, address: u64, bytes: u64) -> Option<&Allocation> {
        let (_, allocation) = self.0.range(..=address).next_back()?;
        (address.checked_add(bytes)? <= allocation.range().end).then_some(allocation)
    }
}

/// The span of memory that a piece of work read or wrote.
#[derive(Clone)]
pub struct Touch {
    pub range: Range<u64>,
    pub kind: TouchKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TouchKind {
    Read,
    Write,
    Atomic,
}

impl Touch {
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let commute = self.kind == other.kind && self.kind != TouchKind::Write;
        !commute && self.range.start < other.range.end && other.range.start < self.range.end
    }
}
