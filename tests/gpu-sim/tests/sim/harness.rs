//! A thin layer over the driver API, in which a failed call yields the simulator's message.

use cudarc::driver::sys::{self, CUfunction, CUresult, CUstream};
use cudarc::nvrtc::{CompileOptions, compile_ptx_with_opts};
use std::ffi::{CString, c_char, c_void};
use std::ptr::{null, null_mut};

/// A call's result, or the name and message of its error.
pub type Outcome<T = ()> = Result<T, String>;

/// Calls the driver. With `&out` first, it returns what the driver writes through that argument.
macro_rules! cuda {
    ($function:ident(&out $(, $argument:expr)*)) => {{
        let mut out = std::mem::MaybeUninit::zeroed();
        // SAFETY: the driver's results are numbers and pointers, for which any bits are valid.
        cuda!($function(out.as_mut_ptr() $(, $argument)*)).map(|()| unsafe { out.assume_init() })
    }};
    ($function:ident($($argument:expr),*)) => {{
        // SAFETY: the tests pass host pointers only to live values of the right size; the simulator checks the rest.
        $crate::harness::check(unsafe { cudarc::driver::sys::$function($($argument),*) })
    }};
}

/// Calls one of the simulator's own exports.
macro_rules! export {
    ($function:ident($($argument:expr => $type:ty),*)) => {{
        // SAFETY: each use states the export's signature, and passes pointers only to live values of the right size.
        unsafe {
            type Export = unsafe extern "C" fn($($type),*) -> cudarc::driver::sys::CUresult;
            let function = cudarc::driver::sys::culib().get::<Export>(stringify!($function));
            function.expect("the loaded libcuda is not the simulator")($($argument),*)
        }
    }};
}

pub(crate) use {cuda, export};

pub fn check(result: CUresult) -> Outcome {
    if result == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut message = [0u8; 1024];
    export!(gpuSimLastError(message.as_mut_ptr() => *mut u8, message.len() => usize));
    Err(format!("{result:?}: {}", String::from_utf8_lossy(&message).trim_end_matches('\0')))
}

#[track_caller]
pub fn assert_fails<T>(outcome: Outcome<T>, parts: &[&str]) {
    let Err(message) = outcome else { panic!("expected an error with {parts:?}") };
    assert!(parts.iter().all(|part| message.contains(part)), "expected {parts:?} in: {message}");
}

/// Asserts that each value is within `tolerance` of its expected one, relative to one plus that one's size.
#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f64], tolerance: f64) {
    assert_eq!(actual.len(), expected.len());
    for (index, (&actual, &expected)) in actual.iter().zip(expected).enumerate() {
        let is_close = (f64::from(actual) - expected).abs() <= tolerance * (1.0 + expected.abs());
        assert!(is_close, "value {index} is {actual}, not {expected}");
    }
}

/// Scattered values in [-1, 1).
pub fn noise(count: usize, seed: u32) -> Vec<f32> {
    let next = |state: &u32| Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    std::iter::successors(Some(seed), next)
        .skip(2)
        .take(count)
        .map(|state| (state >> 8) as f32 / (1 << 23) as f32 - 1.0)
        .collect()
}

/// The product of row-major matrices with `depth` columns in `a`.
pub fn product(a: &[f32], b: &[f32], depth: usize) -> Vec<f64> {
    let columns = b.len() / depth;
    let entry =
        |row: &[f32], column: usize| (0..depth).map(|k| f64::from(row[k]) * f64::from(b[k * columns + column])).sum();
    a.chunks(depth).flat_map(|row| (0..columns).map(move |column| entry(row, column))).collect()
}

pub fn compile(source: &str, capability: u32) -> String {
    let options =
        CompileOptions { options: vec![format!("--gpu-architecture=compute_{capability}")], ..Default::default() };
    compile_ptx_with_opts(source, options).unwrap_or_else(|error| panic!("{error}")).to_src()
}

pub fn counter(kernel: Option<&str>, name: &str) -> u64 {
    let (kernel, name, mut value) =
        (kernel.map(|kernel| CString::new(kernel).unwrap()), CString::new(name).unwrap(), 0);
    let kernel = kernel.as_ref().map_or(null(), |kernel| kernel.as_ptr());
    check(export!(gpuSimCounter(kernel => *const c_char, name.as_ptr() => *const c_char, &mut value => *mut u64)))
        .unwrap();
    value
}

/// A context of the test's own, so that a sticky fault reaches no other test, and a stream in it.
pub struct Gpu {
    context: sys::CUcontext,
    pub stream: CUstream,
}

impl Gpu {
    pub fn new() -> Self {
        assert!(std::env::var_os("SOKLYN_GPU_SIM").is_some(), "run this test under scripts/with-gpu-sim");
        cuda!(cuInit(0)).unwrap();
        let context = cuda!(cuCtxCreate_v4(&out, null_mut(), 0, 0)).unwrap();
        Self { context, stream: cuda!(cuStreamCreate(&out, 1)).unwrap() }
    }

    pub fn load(&self, ptx: &str) -> Outcome<Module> {
        let text = CString::new(ptx).unwrap();
        cuda!(cuModuleLoadData(&out, text.as_ptr().cast())).map(|module| Module { module, stream: self.stream })
    }

    pub fn allocate(&self, bytes: usize) -> u64 {
        cuda!(cuMemAlloc_v2(&out, bytes)).unwrap()
    }

    pub fn upload<T: Copy>(&self, values: &[T]) -> u64 {
        let address = self.allocate(size_of_val(values));
        cuda!(cuMemcpyHtoDAsync_v2(address, values.as_ptr().cast(), size_of_val(values), self.stream)).unwrap();
        address
    }

    pub fn download<T: Copy + Default>(&self, address: u64, count: usize) -> Vec<T> {
        let mut values = vec![T::default(); count];
        cuda!(cuMemcpyDtoHAsync_v2(values.as_mut_ptr().cast(), address, count * size_of::<T>(), self.stream)).unwrap();
        values
    }

    pub fn wait(&self) -> Outcome {
        cuda!(cuStreamSynchronize(self.stream))
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        cuda!(cuCtxDestroy_v2(self.context)).unwrap();
    }
}

pub struct Module {
    pub module: sys::CUmodule,
    stream: CUstream,
}

impl Module {
    /// A launch of one block of one warp.
    pub fn kernel(&self, name: &str) -> Kernel {
        let name = CString::new(name).unwrap();
        let function = cuda!(cuModuleGetFunction(&out, self.module, name.as_ptr())).unwrap();
        Kernel { function, grid: [1; 3], block: [32, 1, 1], shared_bytes: 0, stream: self.stream }
    }
}

#[derive(Clone, Copy)]
pub struct Kernel {
    pub function: CUfunction,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    pub stream: CUstream,
}

impl Kernel {
    pub fn shape(self, blocks: u32, threads: u32) -> Self {
        Self { grid: [blocks, 1, 1], block: [threads, 1, 1], ..self }
    }

    pub fn declare(self, extents: &[(u64, u64)]) -> Self {
        let (pointers, bytes): (Vec<_>, Vec<_>) = extents.iter().copied().unzip();
        let (function, count, starts, sizes) = (self.function, extents.len() as u32, pointers.as_ptr(), bytes.as_ptr());
        check(export!(gpuSimDeclareExtents(function => CUfunction, count => u32, starts => *const u64, sizes => *const u64)))
            .unwrap();
        self
    }

    /// A 32-bit parameter takes the low half of its argument.
    pub fn launch(self, arguments: &[u64]) -> Outcome {
        let ([gx, gy, gz], [bx, by, bz], mut pointers) = (self.grid, self.block, pointers_to(arguments));
        cuda!(cuLaunchKernel(
            self.function,
            gx,
            gy,
            gz,
            bx,
            by,
            bz,
            self.shared_bytes,
            self.stream,
            pointers.as_mut_ptr(),
            null_mut()
        ))
    }

    pub fn run(self, arguments: &[u64]) -> Outcome {
        self.launch(arguments)?;
        cuda!(cuStreamSynchronize(self.stream))
    }
}

pub fn pointers_to(arguments: &[u64]) -> Vec<*mut c_void> {
    arguments.iter().map(|argument| std::ptr::from_ref(argument).cast_mut().cast()).collect()
}
