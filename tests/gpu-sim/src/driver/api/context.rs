//! Contexts.

use super::Out;
use crate::driver::queue::{self, Stream};
use crate::driver::{Context, Driver, Guard, Handle, fresh_handle};
use crate::error::{Result, bail};
use std::ffi::c_void;

impl Driver {
    fn add_context(&mut self, device: u32, retained: Option<u32>) -> Handle {
        let handle = fresh_handle();
        let default_stream = self.streams.add(Stream::new(handle, true));
        self.contexts.0.insert(handle, Context { device, retained, default_stream, fault: None });
        handle
    }

    fn primary_context(&mut self, device: u32) -> Option<(Handle, &mut u32)> {
        let mut on_device = self.contexts.0.iter_mut().filter(|(_, context)| context.device == device);
        on_device.find_map(|(&handle, context)| Some((handle, context.retained.as_mut()?)))
    }
}

/// Finishes a context's work and frees all that it owns. A fault that nobody has seen yet is printed.
fn destroy(mut driver: Guard, context: Handle) -> Result {
    driver.contexts.get(context)?.retained = None;
    let (was_sound, queued) = (driver.check_fault(context).is_ok(), driver.queued(Some(context)));
    let mut driver = queue::synchronise(driver, &queued)?;
    if let (true, Some(fault)) = (was_sound, driver.contexts.remove(context)?.fault) {
        eprintln!("gpu-sim: in work that nothing waited for: {}", fault.message);
    }
    queued.0.into_keys().for_each(|stream| driver.remove_stream(stream));
    let owned: Vec<_> =
        driver.memory.iter().filter(|memory| memory.context == context).map(|memory| memory.address).collect();
    owned.into_iter().for_each(|address| driver.release(address));
    driver.events.0.retain(|_, event| event.context != context);
    driver.modules.0.retain(|_, module| module.context != context);
    driver.functions.0.retain(|_, function| function.context != context);
    driver.thread().contexts.pop_if(|current| *current == context);
    Ok(())
}

entry_points! {
    fn cuDevicePrimaryCtxRetain(driver, context: Out<Handle>, device: i32) {
        let device = driver.device(device)?;
        match driver.primary_context(device) {
            Some((handle, retained)) => {
                *retained += 1;
                context.set(handle)
            }
            None => context.set(driver.add_context(device, Some(1))),
        }
    }

    fn cuDevicePrimaryCtxRelease_v2(driver, device: i32) {
        let device = driver.device(device)?;
        let Some((handle, retained)) = driver.primary_context(device) else {
            bail!(InvalidContext, "the primary context is not retained")
        };
        *retained -= 1;
        if *retained == 0 { destroy(driver, handle) } else { Ok(()) }
    }

    /// The flags choose how the host waits, which makes no difference here.
    fn cuDevicePrimaryCtxSetFlags_v2(driver, device: i32, flags: u32) {
        driver.device(device).map(drop)
    }

    fn cuCtxSetFlags(driver, flags: u32) {
        driver.context().map(drop)
    }

    fn cuCtxCreate_v4(driver, context: Out<Handle>, options: *const c_void, flags: u32, device: i32) {
        let device = driver.device(device)?;
        let handle = driver.add_context(device, None);
        driver.thread().contexts.push(handle);
        context.set(handle)
    }

    fn cuCtxDestroy_v2(driver, context: Handle) {
        destroy(driver, context)
    }

    fn cuCtxGetCurrent(driver, context: Out<Handle>) {
        driver.config()?;
        context.set(driver.thread().contexts.last().copied().unwrap_or(0))
    }

    fn cuCtxSetCurrent(driver, context: Handle) {
        if context != 0 {
            driver.contexts.get(context)?;
        }
        let stack = &mut driver.thread().contexts;
        stack.pop();
        stack.extend((context != 0).then_some(context));
        Ok(())
    }

    fn cuCtxPushCurrent_v2(driver, context: Handle) {
        driver.contexts.get(context)?;
        driver.thread().contexts.push(context);
        Ok(())
    }

    fn cuCtxPopCurrent_v2(driver, context: Out<Handle>) {
        let Some(handle) = driver.thread().contexts.pop() else {
            bail!(InvalidContext, "the calling thread has no current context")
        };
        context.set_if_wanted(handle);
        Ok(())
    }

    fn cuCtxGetDevice(driver, device: Out<u32>) {
        let context = driver.context()?;
        device.set(driver.contexts.get(context)?.device)
    }

    fn cuCtxGetStreamPriorityRange(driver, least: Out<i32>, greatest: Out<i32>) {
        least.set_if_wanted(0);
        greatest.set_if_wanted(0);
        driver.context().map(drop)
    }

    fn cuCtxSynchronize(driver) {
        let context = driver.context()?;
        driver.forbid_in_capture("waiting for the context", |_, stream| stream.context == context)?;
        driver.thread().counters.calls.host_waits += 1;
        let queued = driver.queued(Some(context));
        queue::synchronise(driver, &queued)?.check_fault(context)
    }
}
