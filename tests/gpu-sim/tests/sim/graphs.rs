//! Capture, its rules, and graphs.

use crate::harness::{Gpu, Kernel, Outcome, assert_fails, check, counter, cuda, export, pointers_to};
use crate::planted::setup;
use crate::streams::Pinned;
use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
use cudarc::driver::sys::{CUDA_KERNEL_NODE_PARAMS, CUgraph, CUgraphExec, CUstream};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

fn capture(gpu: &Gpu, record: impl FnOnce()) -> Outcome<CUgraph> {
    cuda!(cuStreamBeginCapture_v2(gpu.stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))?;
    record();
    let mut graph = null_mut();
    cuda!(cuStreamEndCapture(gpu.stream, &mut graph)).map(|()| graph)
}

fn instantiate(graph: CUgraph) -> CUgraphExec {
    cuda!(cuGraphInstantiateWithFlags(&out, graph, 0)).unwrap()
}

fn run(gpu: &Gpu, executable: CUgraphExec) -> Outcome {
    cuda!(cuGraphLaunch(executable, gpu.stream)).and_then(|()| gpu.wait())
}

/// Makes `later` wait for what `earlier` holds so far.
fn order(earlier: CUstream, later: CUstream) -> Outcome {
    let event = cuda!(cuEventCreate(&out, 2))?;
    cuda!(cuEventRecord(event, earlier))?;
    cuda!(cuStreamWaitEvent(later, event, 0))
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn a_graph_replays_its_copies_and_kernels() {
    let (gpu, module) = setup();
    let (input, x, y) = (Pinned::new(0.0), gpu.allocate(128), gpu.upload(&[0f32; 32]));
    let graph = capture(&gpu, || {
        cuda!(cuMemcpyHtoDAsync_v2(x, input.0.cast(), 128, gpu.stream)).unwrap();
        module.kernel("add").launch(&[x, y, 1]).unwrap();
        check(export!(gpuSimPoison(gpu.stream => CUstream, x => u64, 64 => u64))).unwrap();
    });
    let executable = instantiate(graph.unwrap());
    assert_eq!(gpu.download::<f32>(y, 32), [0.0; 32], "a capture runs nothing");
    for value in [3.0, 5.0] {
        input.set(value);
        run(&gpu, executable).unwrap();
        assert_eq!(gpu.download::<f32>(y, 32), [value + 1.0; 32]);
    }
    assert_eq!(gpu.download::<f32>(x, 32).iter().position(|value| !value.is_nan()), Some(16));
    assert_eq!(["kernel_launches", "graph_launches", "graph_kernels"].map(|name| counter(None, name)), [0, 2, 2]);
    cuda!(cuMemFree_v2(y)).unwrap();
    assert_fails(run(&gpu, executable), &["not within a live allocation"]);
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn a_captured_launch_keeps_its_extents() {
    let (gpu, module) = setup();
    let x = gpu.allocate(256);
    let graph = capture(&gpu, || module.kernel("add").declare(&[(x, 124)]).launch(&[x, x, 0]).unwrap());
    assert_fails(run(&gpu, instantiate(graph.unwrap())), &["offset 124 in declared extent 0"]);
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn updating_a_node_changes_only_later_launches() {
    let (gpu, module) = setup();
    let (x, mut captured) = (gpu.upload(&[0f32; 32]), null_mut());
    let graph = capture(&gpu, || {
        module.kernel("add").launch(&[x, x, 1]).unwrap();
        let (mut status, mut last, mut count) = (MaybeUninit::uninit(), std::ptr::null(), 0);
        cuda!(cuStreamGetCaptureInfo_v3(
            gpu.stream,
            status.as_mut_ptr(),
            null_mut(),
            null_mut(),
            &mut last,
            null_mut(),
            &mut count
        ))
        .unwrap();
        assert_eq!(count, 1);
        // SAFETY: the driver lent a list of one node.
        captured = unsafe { last.read() };
    });
    let (graph, mut node, mut count) = (graph.unwrap(), null_mut(), 1);
    cuda!(cuGraphGetNodes(graph, &mut node, &mut count)).unwrap();
    assert_eq!(node, captured);
    let mut old = MaybeUninit::<CUDA_KERNEL_NODE_PARAMS>::uninit();
    cuda!(cuGraphKernelNodeGetParams_v2(node, old.as_mut_ptr())).unwrap();

    let (executable, arguments) = (instantiate(graph), [x, x, 10]);
    let mut pointers = pointers_to(&arguments);
    // SAFETY: the driver filled it in.
    let new = CUDA_KERNEL_NODE_PARAMS { kernelParams: pointers.as_mut_ptr(), ..unsafe { old.assume_init() } };
    cuda!(cuGraphLaunch(executable, gpu.stream)).unwrap();
    cuda!(cuGraphExecKernelNodeSetParams_v2(executable, node, &new)).unwrap();
    run(&gpu, executable).unwrap();
    assert_eq!(gpu.download::<f32>(x, 32), [11.0; 32]);
    cuda!(cuGraphDestroy(graph)).unwrap();
    assert_fails(cuda!(cuGraphExecKernelNodeSetParams_v2(executable, node, &new)), &["live graph"]);
    cuda!(cuModuleUnload(module.module)).unwrap();
    assert_fails(run(&gpu, executable), &["has been unloaded"]);
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn branches_must_be_joined_and_must_not_race() {
    let attempt = |joined: bool, same_output: bool| {
        let (gpu, module) = setup();
        let (main, side) =
            (module.kernel("add"), Kernel { stream: cuda!(cuStreamCreate(&out, 1))?, ..module.kernel("add") });
        let [x, y, z] = [(); 3].map(|()| gpu.upload(&[0f32; 32]));
        let graph = capture(&gpu, || {
            main.launch(&[x, x, 1]).unwrap();
            order(main.stream, side.stream).unwrap();
            main.launch(&[x, y, 2]).unwrap();
            side.launch(&[x, if same_output { y } else { z }, 4]).unwrap();
            if joined {
                order(side.stream, main.stream).unwrap();
            }
            main.launch(&[z, x, 8]).unwrap();
        });
        run(&gpu, instantiate(graph?)).map(|()| [x, y].map(|output| gpu.download::<f32>(output, 1)[0]))
    };
    assert_eq!(attempt(true, false).unwrap(), [13.0, 3.0]);
    assert_fails(attempt(false, false), &["CAPTURE_UNJOINED"]);
    assert_fails(attempt(true, true), &["race between streams"]);
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn a_forbidden_call_invalidates_the_capture() {
    let gpu = Gpu::new();
    let (x, other) = (gpu.allocate(4), cuda!(cuStreamCreate(&out, 1)).unwrap());
    let calls: [(&dyn Fn() -> Outcome, &str); 7] = [
        (&|| cuda!(cuMemAlloc_v2(&out, 4)).map(drop), "allocating"),
        (&|| cuda!(cuMemFree_v2(x)), "freeing"),
        (&|| gpu.wait(), "waiting for a stream"),
        (&|| cuda!(cuCtxSynchronize()), "waiting for the context"),
        (&|| cuda!(cuMemcpyHtoDAsync_v2(x, [0u32].as_ptr().cast(), 4, gpu.stream)), "pageable"),
        (&|| cuda!(cuMemcpyDtoHAsync_v2([0u32].as_mut_ptr().cast(), x, 4, gpu.stream)), "waiting"),
        (&|| order(other, gpu.stream), "CAPTURE_ISOLATION"),
    ];
    for (call, cause) in calls {
        assert_fails(capture(&gpu, || assert_fails(call(), &["STREAM_CAPTURE", cause])), &["CAPTURE_INVALIDATED"]);
    }
    assert_fails(cuda!(cuStreamBeginCapture_v2(null_mut(), CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)), &["default stream"]);

    // In thread-local mode, other threads may go on allocating.
    let context = cuda!(cuCtxGetCurrent(&out)).unwrap() as usize;
    let allocate = move || cuda!(cuCtxSetCurrent(context as _)).and_then(|()| cuda!(cuMemAlloc_v2(&out, 4)));
    capture(&gpu, || _ = std::thread::spawn(allocate).join().unwrap().unwrap()).unwrap();
}
