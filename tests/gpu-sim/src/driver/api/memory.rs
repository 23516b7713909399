//! Allocation, copies and fills.

use super::Out;
use crate::driver::clock::Footprint;
use crate::driver::work::{Work, host};
use crate::driver::{Driver, Guard, Handle, queue, thread_handle};
use crate::error::{Result, ensure};
use crate::memory::{Allocation, Kind, Touch, TouchKind};

const DEFAULT_STREAM: Handle = 0;

impl Driver {
    fn allocate(&mut self, bytes: usize, kind: Kind) -> Result<u64> {
        let context = self.context()?;
        self.forbid_in_capture("allocating", |_, _| false)?;
        ensure!(bytes > 0, InvalidValue, "an allocation cannot be empty");
        self.inject_allocation_failure()?;
        let free = self.free_bytes()?;
        ensure!(
            kind != Kind::Device || bytes as u64 <= free,
            OutOfMemory,
            "{bytes} bytes were asked for, and {free} are free"
        );
        let allocation = Allocation::new(bytes, kind, context, thread_handle())?;
        let (address, calls) = (allocation.address, &mut self.thread().counters.calls);
        calls.allocations += 1;
        calls.live_bytes += bytes as u64;
        self.memory.insert(allocation);
        Ok(address)
    }

    pub(super) fn release(&mut self, address: u64) {
        if let Some(allocation) = self.memory.remove(address).filter(|allocation| allocation.kind != Kind::Variable) {
            self.threads.entry(allocation.owner).or_default().counters.calls.live_bytes -= allocation.bytes as u64;
        }
    }

    fn free_bytes(&mut self) -> Result<u64> {
        let context = self.context()?;
        let device = self.contexts.get(context)?.device;
        let is_here = |context| self.contexts.0.get(context).is_some_and(|context| context.device == device);
        let used =
            self.memory.iter().filter(|allocation| allocation.kind == Kind::Device && is_here(&allocation.context));
        Ok(self.config()?.memory_bytes - used.map(|allocation| allocation.bytes as u64).sum::<u64>())
    }

    /// Whether the device can address this. Any other address is taken for pageable host memory.
    fn is_mapped(&self, address: u64) -> bool {
        self.memory.find(address, 1).is_some()
    }
}

/// Waits for the context's work, as the real call does, and frees the memory even if that work faults.
fn free(mut driver: Guard, address: u64, kind: Kind) -> Result {
    if address == 0 {
        return Ok(());
    }
    driver.forbid_in_capture("freeing", |_, _| false)?;
    let allocation =
        driver.memory.find(address, 1).filter(|allocation| allocation.address == address && allocation.kind == kind);
    let Some(context) = allocation.map(|allocation| allocation.context) else {
        crate::error::bail!(InvalidValue, "{address:#x} is not the start of a live allocation of this kind");
    };
    driver.thread().counters.calls.host_waits += 1;
    let queued = driver.queued(Some(context));
    let mut driver = queue::synchronise(driver, &queued)?;
    driver.release(address);
    driver.check_fault(context)
}

/// Queues a copy, on the default stream if there is none. Whether it waits follows the driver API's rules.
///
/// # Safety
/// A side that the device cannot address must be host memory that holds `bytes`.
unsafe fn copy(mut driver: Guard, to: u64, from: u64, bytes: u64, stream: Option<Handle>) -> Result {
    let handle = driver.stream(stream.unwrap_or(DEFAULT_STREAM))?;
    if bytes == 0 {
        return Ok(());
    }
    ensure!(to != 0 && from != 0, InvalidValue, "a copy has a null pointer");
    if !driver.is_mapped(to) {
        host(&driver.memory, from, bytes)?;
        let mut driver = queue::wait_for_stream(driver, handle, true)?;
        let touches = vec![Touch { range: from..from + bytes, kind: TouchKind::Read }];
        let (source, memory) =
            (host(&driver.memory, from, bytes)?, std::ptr::with_exposed_provenance_mut::<u8>(to as usize));
        // SAFETY: `host` found the source within an allocation, and the caller vouches for the destination.
        unsafe { memory.copy_from(source, bytes as usize) };
        return driver.note_finished(handle, Footprint { name: "a pageable download".to_owned(), touches });
    }
    if !driver.is_mapped(from) {
        host(&driver.memory, to, bytes)?;
        // SAFETY: the caller vouches for the source.
        let data =
            unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(from as usize), bytes as usize) }
                .into();
        let driver = if stream.is_none() { queue::wait_for_stream(driver, handle, true)? } else { driver };
        return queue::submit(driver, handle, Work::Upload { to, data }).map(drop);
    }
    let is_pinned = |address| driver.memory.find(address, 1).is_some_and(|allocation| allocation.kind == Kind::Pinned);
    let waits = stream.is_none() && (is_pinned(to) || is_pinned(from));
    let driver = queue::submit(driver, handle, Work::Copy { to, from, bytes })?;
    if waits { queue::wait_for_stream(driver, handle, true).map(drop) } else { Ok(()) }
}

/// Fails unless an address that the caller calls a device's is one, since it would otherwise be taken for the host's.
fn on_device(driver: &Driver, address: u64, bytes: u64) -> Result<u64> {
    if bytes > 0 {
        host(&driver.memory, address, bytes)?;
    }
    Ok(address)
}

pub fn fill<const SIZE: usize>(mut driver: Guard, to: u64, value: [u8; SIZE], count: u64, stream: Handle) -> Result {
    ensure!(to.is_multiple_of(SIZE as u64), InvalidValue, "{to:#x} is not aligned to {SIZE} bytes");
    if count == 0 {
        return driver.stream(stream).map(drop);
    }
    let pattern = std::array::from_fn(|index| value[index % SIZE]);
    queue::submit(driver, stream, Work::Fill { to, bytes: count.saturating_mul(SIZE as u64), pattern }).map(drop)
}

/// Defines a copy and its asynchronous twin, given which of the two sides must be on the device.
macro_rules! copies {
    ($($name:ident, $asynchronous:ident: $($side:literal),*;)*) => {entry_points! {$(
        fn $name(driver, to: u64, from: u64, bytes: u64) {
            $(on_device(&driver, [to, from][$side], bytes)?;)*
            // SAFETY: the client promises that host memory holds `bytes`.
            unsafe { copy(driver, to, from, bytes, None) }
        }

        fn $asynchronous(driver, to: u64, from: u64, bytes: u64, stream: Handle) {
            $(on_device(&driver, [to, from][$side], bytes)?;)*
            // SAFETY: the client promises that host memory holds `bytes`.
            unsafe { copy(driver, to, from, bytes, Some(stream)) }
        }
    )*}};
}

copies! {
    cuMemcpy, cuMemcpyAsync: ;
    cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2: 0;
    cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2: 1;
    cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2: 0, 1;
}

macro_rules! fills {
    ($($name:ident, $asynchronous:ident: $type:ty;)*) => {entry_points! {$(
        fn $name(driver, to: u64, value: $type, count: u64) {
            fill(driver, to, value.to_le_bytes(), count, DEFAULT_STREAM)
        }

        fn $asynchronous(driver, to: u64, value: $type, count: u64, stream: Handle) {
            fill(driver, to, value.to_le_bytes(), count, stream)
        }
    )*}};
}

fills! {
    cuMemsetD8_v2, cuMemsetD8Async: u8;
    cuMemsetD16_v2, cuMemsetD16Async: u16;
    cuMemsetD32_v2, cuMemsetD32Async: u32;
}

entry_points! {
    fn cuMemAlloc_v2(driver, address: Out<u64>, bytes: usize) {
        address.set(driver.allocate(bytes, Kind::Device)?)
    }

    fn cuMemFree_v2(driver, address: u64) {
        free(driver, address, Kind::Device)
    }

    /// With unified addressing all pinned memory is mapped and portable, whatever the flags.
    fn cuMemHostAlloc(driver, address: Out<u64>, bytes: usize, flags: u32) {
        address.set(driver.allocate(bytes, Kind::Pinned)?)
    }

    fn cuMemAllocHost_v2(driver, address: Out<u64>, bytes: usize) {
        address.set(driver.allocate(bytes, Kind::Pinned)?)
    }

    fn cuMemFreeHost(driver, address: u64) {
        free(driver, address, Kind::Pinned)
    }

    fn cuMemHostGetDevicePointer_v2(driver, mapped: Out<u64>, address: u64, flags: u32) {
        driver.context()?;
        mapped.set(on_device(&driver, address, 1)?)
    }

    fn cuMemGetInfo_v2(driver, free: Out<u64>, total: Out<u64>) {
        free.set_if_wanted(driver.free_bytes()?);
        total.set_if_wanted(driver.config()?.memory_bytes);
        Ok(())
    }

    fn cuMemcpyPeerAsync(
        driver,
        to: u64,
        to_context: Handle,
        from: u64,
        from_context: Handle,
        bytes: u64,
        stream: Handle,
    ) {
        queue::submit(driver, stream, Work::Copy { to, from, bytes }).map(drop)
    }
}
