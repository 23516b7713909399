//! Aligned host memory, and how much of it is left.

use crate::device::backend::Memory;
use crate::program::ALIGNMENT;
use crate::{Error, Result};
use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::any::Any;

/// Systems promise more memory than they have and kill the process later, so requests from this size are checked.
const CHECKED_BYTES: usize = 64 << 20;

/// Zeroed memory that starts at a multiple of [`ALIGNMENT`].
pub struct HostMemory {
    allocation: *mut u8,
    layout: Layout,
}

// SAFETY: it owns its allocation, and the methods that touch it leave exclusion to their callers.
unsafe impl Send for HostMemory {}
// SAFETY: as for `Send`.
unsafe impl Sync for HostMemory {}

impl HostMemory {
    pub fn new(bytes: usize) -> Result<Self> {
        let refusal = || Error::out_of_memory("the CPU", bytes, free_and_total().0);
        if bytes >= CHECKED_BYTES && matches!(free_and_total(), (free, 1..) if bytes > free) {
            return Err(refusal());
        }
        // Aligned by hand: with a small alignment the allocator gets zeros from the system without touching them.
        let layout = Layout::from_size_align(bytes.saturating_add(ALIGNMENT), 4).map_err(|_| refusal())?;
        // SAFETY: the size is not zero.
        let allocation = unsafe { alloc_zeroed(layout) };
        if allocation.is_null() {
            return Err(refusal());
        }
        #[cfg(target_os = "linux")]
        ask_for_huge_pages(allocation, bytes);
        Ok(Self { allocation, layout })
    }

    /// The first byte.
    pub fn start(&self) -> *mut u8 {
        self.allocation.map_addr(|address| address.next_multiple_of(ALIGNMENT))
    }

    /// The first byte of memory that this device allocated.
    pub fn start_of(memory: &dyn Memory) -> *mut u8 {
        (memory as &dyn Any).downcast_ref::<Self>().expect("buffers are checked to be on one device").start()
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it with this layout.
        unsafe { dealloc(self.allocation, self.layout) }
    }
}

impl Memory for HostMemory {
    unsafe fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the range, and no slice ever points into the allocation.
        unsafe { self.start().add(offset).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    unsafe fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: as in `write`.
        unsafe { self.start().add(offset).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        Ok(())
    }

    unsafe fn copy_from(&self, source: &dyn Memory, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches that the source is another allocation, and that both are long enough.
        unsafe { self.start().copy_from_nonoverlapping(Self::start_of(source), bytes) };
        Ok(())
    }
}

/// Products stride through large matrices, and with small pages miss the translation cache at every row.
#[cfg(target_os = "linux")]
fn ask_for_huge_pages(start: *mut u8, bytes: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = start.align_offset(HUGE_PAGE);
    if let len @ 1.. = bytes.saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE {
        // SAFETY: the range lies in the allocation, and the advice changes no contents. If it fails, nothing is lost.
        unsafe { libc::madvise(start.add(skipped).cast(), len, libc::MADV_HUGEPAGE) };
    }
}

/// The bytes that this process could still get and those that exist, within its container's limit; 0 if unknown.
pub fn free_and_total() -> (usize, usize) {
    let Ok(mut system) = sysinfo::System::new() else { return (0, 0) };
    system.refresh_memory();
    let (mut free, mut total) = (system.available_memory(), system.total_memory());
    if let Some(limits) = (total > 0).then(|| system.cgroup_limits()).flatten() {
        // Not its `free_memory`, which counts cached files as used.
        (free, total) = (free.min(limits.total_memory.saturating_sub(limits.rss)), total.min(limits.total_memory));
    }
    let fit = |bytes: u64| usize::try_from(bytes).unwrap_or(usize::MAX);
    (fit(free), fit(total))
}
