//! Memory, streams, launch limits, counters and injected faults.

use crate::harness::{Gpu, Kernel, assert_fails, check, counter, cuda, export};
use crate::planted::setup;
use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};

/// 32 floats of pinned memory.
pub struct Pinned(pub *mut [f32; 32]);

impl Pinned {
    pub fn new(value: f32) -> Self {
        let pinned = Self(cuda!(cuMemHostAlloc(&out, 128, 0)).unwrap().cast());
        pinned.set(value);
        pinned
    }

    pub fn set(&self, value: f32) {
        // SAFETY: the allocation holds 32 floats, and lives as long as the test's context.
        unsafe { self.0.write([value; 32]) }
    }

    pub fn get(&self) -> [f32; 32] {
        // SAFETY: as in `set`.
        unsafe { self.0.read() }
    }
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn cudarc_s_safe_interface_works() {
    let source = r#"extern "C" __global__ void twice(const int* x, int* y) { y[threadIdx.x] += 2 * x[threadIdx.x]; }"#;
    let context = CudaContext::new(0).unwrap();
    assert_eq!(
        (context.name().unwrap().as_str(), context.compute_capability().unwrap()),
        ("Soklyn GPU simulator (sm_80)", (8, 0))
    );
    let (stream, module) =
        (context.new_stream().unwrap(), context.load_module(cudarc::nvrtc::compile_ptx(source).unwrap()).unwrap());
    let (x, mut y) = (stream.clone_htod(&[1, 2, 3]).unwrap(), stream.alloc_zeros::<i32>(3).unwrap());
    let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (3, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: the kernel takes two arrays with an element for each thread.
    unsafe { stream.launch_builder(&module.load_function("twice").unwrap()).arg(&x).arg(&mut y).launch(config) }
        .unwrap();
    assert_eq!(stream.clone_dtoh(&y).unwrap(), [2, 4, 6]);
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn pinned_copies_happen_only_when_the_host_waits() {
    let gpu = Gpu::new();
    let (source, destination, device) = (Pinned::new(1.0), Pinned::new(0.0), gpu.allocate(128));
    cuda!(cuMemcpyHtoDAsync_v2(device, source.0.cast(), 128, gpu.stream)).unwrap();
    cuda!(cuMemcpyDtoHAsync_v2(destination.0.cast(), device, 128, gpu.stream)).unwrap();
    source.set(2.0);
    assert_eq!(destination.get(), [0.0; 32]);
    gpu.wait().unwrap();
    assert_eq!(destination.get(), [2.0; 32]);
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn an_event_covers_only_the_work_before_it() {
    let (gpu, module) = setup();
    let (pinned, event) = (Pinned::new(0.0), cuda!(cuEventCreate(&out, 0)).unwrap());
    let mapped = cuda!(cuMemHostGetDevicePointer_v2(&out, pinned.0.cast(), 0)).unwrap();
    module.kernel("add").launch(&[mapped, mapped, 1]).unwrap();
    cuda!(cuEventRecord(event, gpu.stream)).unwrap();
    module.kernel("add").launch(&[mapped, mapped, 1]).unwrap();
    cuda!(cuEventSynchronize(event)).unwrap();
    assert_eq!(pinned.get(), [1.0; 32]);
    cuda!(cuStreamQuery(gpu.stream)).unwrap();
    assert_eq!(pinned.get(), [2.0; 32]);
    let counts = ["kernel_launches", "host_waits", "event_waits"].map(|name| counter(None, name));
    assert_eq!(counts, [2, 1, 1]);
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn streams_race_unless_an_event_orders_them() {
    let run = |ordered: bool| {
        let (gpu, module) = setup();
        let (x, y) = (gpu.allocate(128), gpu.allocate(128));
        let (other, event) = (cuda!(cuStreamCreate(&out, 1))?, cuda!(cuEventCreate(&out, 2))?);
        cuda!(cuMemsetD32Async(x, 1f32.to_bits(), 32, other))?;
        cuda!(cuEventRecord(event, other))?;
        if ordered {
            cuda!(cuStreamWaitEvent(gpu.stream, event, 0))?;
        }
        module.kernel("add").run(&[x, y, 1]).map(|()| gpu.download::<f32>(y, 32))
    };
    assert_eq!(run(true).unwrap(), [2.0; 32]);
    assert_fails(run(false), &["race between streams", "a fill and kernel `add`"]);
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn only_blocking_streams_follow_the_default_stream() {
    let (gpu, module) = setup();
    let (x, y, blocking) = (gpu.allocate(128), gpu.allocate(128), cuda!(cuStreamCreate(&out, 0)).unwrap());
    let upload = || cuda!(cuMemcpyHtoD_v2(x, [1f32; 32].as_ptr().cast(), 128)).unwrap();
    upload();
    Kernel { stream: blocking, ..module.kernel("add") }.run(&[x, y, 1]).unwrap();
    assert_eq!(gpu.download::<f32>(y, 32), [2.0; 32]);
    upload();
    assert_fails(module.kernel("add").run(&[x, y, 1]), &["race between streams", "a pageable upload"]);
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn copies_and_frees_are_checked() {
    let (gpu, module) = setup();
    let (x, y) = (gpu.allocate(128), gpu.allocate(128));
    assert_fails(cuda!(cuMemcpyDtoDAsync_v2(x, y + 4, 128, gpu.stream)), &["INVALID_VALUE", "out of bounds"]);
    assert_fails(cuda!(cuMemsetD8Async(x, 0, 129, gpu.stream)), &["out of bounds"]);
    assert_fails(cuda!(cuMemAlloc_v2(&out, 1 << 40)), &["OUT_OF_MEMORY"]);
    assert_fails(cuda!(cuMemFree_v2(x + 4)), &["not the start"]);
    assert_eq!([counter(None, "allocations"), counter(None, "live_bytes")], [2, 256]);
    cuda!(cuMemFree_v2(x)).unwrap();
    assert_eq!(counter(None, "live_bytes"), 128);
    assert_fails(cuda!(cuMemFree_v2(x)), &["live allocation"]);
    assert_fails(module.kernel("add").run(&[x, y, 0]), &["ILLEGAL_ADDRESS", "not within a live allocation"]);
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn launch_limits_are_enforced() {
    let (gpu, module) = setup();
    let (kernel, arguments) = (module.kernel("trap"), [0; 3]);
    assert_fails(kernel.shape(0, 32).launch(&arguments), &["the grid"]);
    assert_fails(Kernel { grid: [1, 65536, 1], ..kernel }.launch(&arguments), &["the grid"]);
    assert_fails(Kernel { block: [1, 1, 65], ..kernel }.launch(&arguments), &["the block"]);
    assert_fails(Kernel { block: [64, 32, 1], ..kernel }.launch(&arguments), &["2048 threads"]);
    let bounded = gpu.load(".version 8.0\n.target sm_80\n.entry bounded() .maxntid 64 { ret; }").unwrap();
    assert_fails(bounded.kernel("bounded").shape(1, 65).launch(&[]), &["the limit is 64"]);

    let large = Kernel { shared_bytes: 48 * 1024 + 1, ..kernel };
    assert_fails(large.launch(&arguments), &["dynamic shared memory"]);
    let allow =
        |bytes| cuda!(cuFuncSetAttribute(kernel.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes));
    assert_fails(allow(163 * 1024 + 1), &["exceed the device's"]);
    allow(163 * 1024).unwrap();
    large.run(&arguments).unwrap();
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn injected_faults_strike_once() {
    let (_gpu, module) = setup();
    check(export!(gpuSimFailAllocation(2 => u64))).unwrap();
    assert_eq!([(); 3].map(|()| cuda!(cuMemAlloc_v2(&out, 4)).is_ok()), [true, false, true]);
    check(export!(gpuSimFailLaunch(3 => u64))).unwrap();
    assert_eq!([(); 4].map(|()| module.kernel("trap").run(&[0; 3]).is_ok()), [true, true, false, true]);
    assert_eq!(counter(Some("trap"), "launches"), 3);
    check(export!(gpuSimResetCounters())).unwrap();
    assert_eq!([counter(None, "kernel_launches"), counter(None, "live_bytes")], [0, 8]);
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn threads_share_a_stream() {
    let (gpu, module) = setup();
    let (x, context) = (gpu.upload(&[0f32; 32]), cuda!(cuCtxGetCurrent(&out)).unwrap() as usize);
    let (function, stream) = (module.kernel("add").function as usize, gpu.stream as usize);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                cuda!(cuCtxSetCurrent(context as _)).unwrap();
                let kernel = Kernel {
                    function: function as _,
                    stream: stream as _,
                    grid: [1; 3],
                    block: [32, 1, 1],
                    shared_bytes: 0,
                };
                for step in 0..600 {
                    if step % 300 == 7 { kernel.run(&[x, x, 1]) } else { kernel.launch(&[x, x, 1]) }.unwrap();
                }
                assert_eq!(counter(Some("add"), "launches"), 600);
            });
        }
    });
    assert_eq!(gpu.download::<f32>(x, 32), [2400.0; 32]);
}
