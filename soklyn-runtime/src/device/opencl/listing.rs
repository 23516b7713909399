//! The OpenCL devices of all platforms.

use crate::{Error, ErrorKind, Result};
use opencl3::device::{CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_GPU, Device};
use opencl3::error_codes::{ClError, DLOPEN_RUNTIME_LOAD_FAILED};
use opencl3::platform::get_platforms;
use std::sync::OnceLock;

const GET_DRIVER: &str = "install the OpenCL driver of the GPU's maker, or PoCL to run on the CPU \
                          (on Debian: mesa-opencl-icd, intel-opencl-icd or pocl-opencl-icd)";

struct Listing {
    has_library: bool,
    /// GPUs first, and among them those with memory of their own.
    devices: Vec<Device>,
}

fn listing() -> &'static Listing {
    static LISTING: OnceLock<Listing> = OnceLock::new();
    LISTING.get_or_init(|| {
        let platforms = get_platforms();
        let has_library = !matches!(platforms, Err(ClError(DLOPEN_RUNTIME_LOAD_FAILED)));
        // A platform with no devices answers with an error.
        let ids = platforms.iter().flatten().flat_map(|platform| platform.get_devices(CL_DEVICE_TYPE_ALL)).flatten();
        let mut devices: Vec<_> = ids.map(Device::new).collect();
        devices.sort_by_key(|device| (!is_gpu(device), device.host_unified_memory().unwrap_or(false)));
        Listing { has_library, devices }
    })
}

fn is_gpu(device: &Device) -> bool {
    device.dev_type().is_ok_and(|kind| kind & CL_DEVICE_TYPE_GPU != 0)
}

/// How many GPUs there are, usable or not; 0 if there is no driver.
pub fn gpu_count() -> usize {
    listing().devices.iter().filter(|device| is_gpu(device)).count()
}

/// How many devices there are, GPUs or not.
pub fn device_count() -> usize {
    listing().devices.len()
}

pub(super) fn device(number: usize) -> Result<Device> {
    let Listing { has_library, devices } = listing();
    devices.get(number).copied().ok_or_else(|| {
        let message = match devices.len() {
            _ if !has_library => format!("there is no OpenCL library; {GET_DRIVER}"),
            0 => format!("the OpenCL library sees no device; {GET_DRIVER}"),
            count => format!("OpenCL sees {count} device(s), numbered from 0"),
        };
        Error::new(ErrorKind::Unavailable, message)
    })
}
