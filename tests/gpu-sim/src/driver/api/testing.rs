//! The exports that the real driver lacks. `README.md` describes them.

use super::{Out, Text, write_text};
use crate::counters::{Calls, Counters};
use crate::driver::{Driver, Guard, Handle, lock, queue};
use crate::error::{Result, ensure, error};
use crate::memory::POISON;

/// A pointer's tag has 16 bits, and zero means none.
const MAX_EXTENTS: u32 = u16::MAX as u32;

impl Driver {
    fn process_counters(&self) -> Counters {
        let mut sum = Counters::default();
        self.threads.values().for_each(|thread| sum.add(&thread.counters));
        sum
    }
}

/// Runs all queued work, so that the kernel counters are complete.
fn flush(driver: Guard) -> Result<Guard> {
    let queued = driver.queued(None);
    queue::run_all(driver, &queued)
}

/// Arranges for `GPU_SIM_REPORT` to be written, if it is set.
pub fn report_at_exit() {
    unsafe extern "C" {
        safe fn atexit(callback: extern "C" fn()) -> i32;
    }
    extern "C" fn report() {
        let Some(path) = std::env::var_os("GPU_SIM_REPORT").filter(|path| !path.is_empty()) else { return };
        if let Err(cause) = std::fs::write(&path, lock().process_counters().table()) {
            eprintln!("gpu-sim: cannot write {}: {cause}", path.display());
        }
    }
    atexit(report);
}

entry_points! {
    fn gpuSimDeclareExtents(driver, function: Handle, count: u32, pointers: *const u64, bytes: *const u64) {
        driver.functions.get(function)?;
        ensure!(count <= MAX_EXTENTS, InvalidValue, "a launch can have at most {MAX_EXTENTS} extents");
        ensure!(count == 0 || !pointers.is_null() && !bytes.is_null(), InvalidValue, "the extents are null");
        let extents = (0..count as usize).map(|index| {
            // SAFETY: the client promises `count` values in each array.
            let (start, bytes) = unsafe { (pointers.add(index).read(), bytes.add(index).read()) };
            start..start.saturating_add(bytes)
        });
        driver.thread().extents = Some((function, extents.collect()));
        Ok(())
    }

    fn gpuSimPoison(driver, stream: Handle, pointer: u64, bytes: u64) {
        super::memory::fill(driver, pointer, [POISON], bytes, stream)
    }

    fn gpuSimFailAllocation(driver, number: u64) {
        driver.thread().allocation_countdown = number;
        Ok(())
    }

    fn gpuSimFailLaunch(driver, number: u64) {
        driver.thread().launch_countdown = number;
        Ok(())
    }

    fn gpuSimCounter(driver, kernel: Text, name: Text, value: Out<u64>) {
        let (kernel, name) = (kernel.get().map(|_| kernel.string()), name.string());
        let mut driver = if kernel.is_some() { flush(driver)? } else { driver };
        let found = match name.strip_prefix("process.") {
            Some(name) => driver.process_counters().get(kernel.as_deref(), name),
            None => driver.thread().counters.get(kernel.as_deref(), &name),
        };
        value.set(found.ok_or_else(|| match kernel {
            Some(kernel) => error!(NotFound, "there is no counter `{name}` for a kernel named like `{kernel}`"),
            None => error!(NotFound, "there is no driver counter `{name}`"),
        })?)
    }

    fn gpuSimResetCounters(driver) {
        let mut driver = flush(driver)?;
        let counters = &mut driver.thread().counters;
        *counters = Counters {
            calls: Calls { live_bytes: counters.calls.live_bytes, ..Calls::default() },
            ..Counters::default()
        };
        Ok(())
    }

    fn gpuSimReport(driver, buffer: *mut u8, capacity: usize) {
        let table = flush(driver)?.thread().counters.table();
        ensure!(table.len() < capacity, InvalidValue, "the report needs {} bytes", table.len() + 1);
        // SAFETY: the client promises `capacity` bytes.
        unsafe { write_text(&table, buffer, capacity) }
    }

    fn gpuSimLastError(driver, buffer: *mut u8, capacity: usize) {
        // SAFETY: the client promises `capacity` bytes.
        unsafe { write_text(&driver.thread().last_error, buffer, capacity) }
    }
}
