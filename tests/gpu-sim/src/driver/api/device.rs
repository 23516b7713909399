//! Initialisation, devices and error names.

use super::{Out, write_text};
use crate::config::{Config, DEFAULT_SHARED_BYTES, MAX_BLOCK, MAX_BLOCK_THREADS, MAX_GRID};
use crate::driver::Driver;
use crate::error::{Code, Result, bail, describe, ensure, error};
use std::ffi::{c_char, c_void};

/// CUDA 13.0.
const DRIVER_VERSION: i32 = 13_000;

impl Driver {
    pub(super) fn device(&self, device: i32) -> Result<u32> {
        let devices = self.config()?.devices;
        ensure!((device as u32) < devices, InvalidDevice, "there is no device {device}: the simulator has {devices}");
        Ok(device as u32)
    }
}

/// The numbers are those of `CUdevice_attribute`.
fn attribute(config: &Config, device: u32, attribute: usize) -> Result<u32> {
    Ok(match attribute {
        1 => MAX_BLOCK_THREADS,
        2..=4 => MAX_BLOCK[attribute - 2],
        5..=7 => MAX_GRID[attribute - 5],
        8 => DEFAULT_SHARED_BYTES as u32,
        // Constant bytes, and registers a block and a multiprocessor.
        9 | 12 | 82 => 65536,
        10 => crate::lanes::LANES as u32,
        // The clocks of the cores and the memory in kHz, and the memory's bus width: nominal figures.
        13 | 36 => 1_000_000,
        37 => 256,
        16 => config.multiprocessors,
        // Overlapped copies, mapped host memory, concurrent kernels, copy engines and unified addressing.
        15 | 19 | 31 | 40 | 41 => 1,
        // The PCI bus.
        33 => device + 1,
        // The L2 cache.
        38 => 4 << 20,
        39 => config.threads_per_multiprocessor,
        75 => config.capability / 10,
        76 => config.capability % 10,
        81 => (config.max_shared_bytes + config.reserved_shared_bytes()) as u32,
        97 => config.max_shared_bytes as u32,
        106 => config.blocks_per_multiprocessor(),
        111 => config.reserved_shared_bytes() as u32,
        // Every other feature, memory pools and cooperative launches among them, is absent.
        _ if (1..150).contains(&attribute) => 0,
        _ => bail!(InvalidValue, "unknown device attribute {attribute}"),
    })
}

entry_points! {
    fn cuInit(driver, flags: u32) {
        ensure!(flags == 0, InvalidValue, "the flags must be zero");
        if driver.config.is_none() {
            let config = Config::from_environment()?;
            ensure!(config.devices > 0, NoDevice, "GPU_SIM_DEVICES is 0");
            driver.config = Some(config);
            super::testing::report_at_exit();
        }
        Ok(())
    }

    fn cuDriverGetVersion(driver, version: Out<i32>) {
        version.set(DRIVER_VERSION)
    }

    fn cuDeviceGetCount(driver, count: Out<u32>) {
        count.set(driver.config()?.devices)
    }

    fn cuDeviceGet(driver, device: Out<u32>, ordinal: i32) {
        device.set(driver.device(ordinal)?)
    }

    fn cuDeviceGetName(driver, name: *mut u8, capacity: u32, device: i32) {
        driver.device(device)?;
        let text = format!("Soklyn GPU simulator (sm_{})", driver.config()?.capability);
        // SAFETY: the client promises `capacity` bytes.
        unsafe { write_text(&text, name, capacity as usize) }
    }

    fn cuDeviceGetUuid_v2(driver, uuid: Out<[u8; 16]>, device: i32) {
        uuid.set((u128::from_be_bytes(*b"soklyn-gpu-sim\0\0") + u128::from(driver.device(device)?)).to_be_bytes())
    }

    fn cuDeviceTotalMem_v2(driver, bytes: Out<u64>, device: i32) {
        driver.device(device)?;
        bytes.set(driver.config()?.memory_bytes)
    }

    fn cuDeviceGetAttribute(driver, value: Out<u32>, which: u32, device: i32) {
        value.set(attribute(&driver.config()?, driver.device(device)?, which as usize)?)
    }

    fn cuGetErrorName(driver, code: u32, name: Out<*const c_char>) {
        name.set(describe(code).ok_or_else(|| error!(InvalidValue, "unknown error {code}"))?.0.as_ptr())
    }

    fn cuGetErrorString(driver, code: u32, text: Out<*const c_char>) {
        text.set(describe(code).ok_or_else(|| error!(InvalidValue, "unknown error {code}"))?.1.as_ptr())
    }
}

/// NVRTC asks any driver that it finds for private tables, and crashes if this function is missing.
#[unsafe(no_mangle)]
extern "C" fn cuGetExportTable(_table: *mut c_void, _id: *const c_void) -> u32 {
    Code::NotSupported as u32
}
