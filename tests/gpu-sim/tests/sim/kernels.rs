//! Correct kernels give right answers and pass every check.

use crate::harness::{Gpu, Kernel, Module, assert_close, assert_fails, compile, counter, noise, product};
use std::sync::LazyLock;

const SOURCE: &str = include_str!("../cuda/correct.cu");

fn capability() -> u32 {
    std::env::var("GPU_SIM_CAPABILITY").map_or(80, |text| text.parse().unwrap())
}

/// Compiled for the simulated device, so that other tests can rerun these at each compute capability.
fn setup() -> (Gpu, Module) {
    static PTX: LazyLock<String> = LazyLock::new(|| compile(SOURCE, capability()));
    let gpu = Gpu::new();
    let module = gpu.load(&PTX).unwrap();
    (gpu, module)
}

fn collatz(start: i32) -> impl Iterator<Item = i32> {
    std::iter::successors(Some(start), |&n| (n != 1).then_some(if n % 2 == 1 { 3 * n + 1 } else { n / 2 }))
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn library_functions_match_the_host() {
    let functions: [fn(f64) -> f64; 26] = [
        f64::exp,
        |v| v.abs().ln(),
        |v| v.abs().ln_1p(),
        f64::tanh,
        f64::sin,
        f64::cos,
        |v| (v * 1048576.0).sin(),
        |v| v.abs().powf(1.7),
        |v| v.abs().sqrt(),
        |v| v.abs().powf(-0.5),
        |v| 3.0 / v,
        f64::exp_m1,
        f64::atan,
        |v| v % 0.75,
        f64::round,
        f64::floor,
        f64::exp,
        |v| v.abs().ln(),
        |_| 1.0,
        f64::exp,
        |v| (v * v).ln(),
        |v| (v * 1099511627776.0).sin(),
        |v| (v * v).powf(0.3),
        f64::tanh,
        f64::cbrt,
        |v| 1.0 / v.abs(),
    ];
    let (gpu, module) = setup();
    let x: Vec<_> = noise(200, 1).iter().map(|v| 12.0 * v).collect();
    let y = gpu.allocate(4 * 200 * functions.len());
    module.kernel("functions").shape(4, 50).run(&[gpu.upload(&x), y]).unwrap();
    let expected: Vec<_> = functions.iter().flat_map(|function| x.iter().map(|&v| function(v.into()))).collect();
    assert_close(&gpu.download(y, expected.len()), &expected, 1e-6);
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn diverged_lanes_compute_alone_and_meet_again() {
    let (gpu, module) = setup();
    let y = gpu.allocate(512);
    module.kernel("divergent").shape(1, 64).run(&[y, 22 << 32 | 11]).unwrap();
    let expected = (0..64).map(|t: i32| match t % 7 {
        0 => collatz(t + 1).count() as i32 - 1,
        1 => collatz(t + 1).max().unwrap(),
        2 => [2, 3, 5, 7, 11, 13][t as usize % 6],
        3 => [1, 4, 9][t as usize % 3],
        4 => [11, 22][t as usize % 2],
        5 => -1000 / t,
        _ => t + 1 + (3 - t).rem_euclid(8),
    });
    assert_eq!(gpu.download::<i32>(y, 128), expected.chain([-1; 64]).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn shuffles_votes_and_barriers_exchange_values() {
    let (gpu, module) = setup();
    let y = gpu.allocate(64 * 48);
    module.kernel("collectives").shape(1, 64).run(&[y]).unwrap();
    for (t, actual) in (0u32..).zip(gpu.download::<[u32; 12]>(y, 64)) {
        let half = if t % 32 < 16 { 0..16 } else { 16..32 };
        let expected = [
            (t ^ 5).pow(2),
            (if t % 8 < 5 { t + 3 } else { t }).pow(2),
            (if t % 16 >= 2 { t - 2 } else { t }).pow(2),
            (t / 4 * 4 + 1).pow(2),
            half.filter(|lane| (t / 32 * 32 + lane) % 3 == 0).map(|lane| 1 << lane).sum(),
            if t < 32 { 1 } else { 2 },
            0xf << (t % 32 / 4 * 4),
            if t < 32 { 465 } else { 1457 },
            13,
            2,
            (t ^ 1).pow(2) + (t + 1) % 2,
            if t % 32 < 8 { (t ^ 7).pow(2) } else { u32::MAX },
        ];
        assert_eq!(actual, expected, "thread {t}");
    }
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn narrow_stores_flags_and_atomics_are_not_races() {
    let (gpu, module) = setup();
    let (bytes, halves) = (gpu.upload(&(0..120).collect::<Vec<i8>>()), gpu.allocate(240));
    let (flag, histogram) = (gpu.upload(&[0]), gpu.upload(&[0; 4]));
    module.kernel("small_stores").shape(3, 40).run(&[bytes, halves, flag, histogram]).unwrap();
    assert_eq!(gpu.download::<i16>(halves, 120), (-100..20).map(|v| 3 * v).collect::<Vec<_>>());
    assert_eq!(gpu.download::<i32>(flag, 1), [1]);
    assert_eq!(gpu.download::<i32>(histogram, 4), [40, 40, 40, -119]);
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn blocks_hand_data_over_by_fence_and_counter() {
    let (gpu, module) = setup();
    let (partial, counters, total) = (gpu.allocate(4096), gpu.upload(&[0; 5]), gpu.allocate(256));
    for _ in 0..4 {
        module.kernel("two_level_sum").shape(16, 64).run(&[partial, counters, total]).unwrap();
        assert_eq!(gpu.download::<f32>(total, 64), (0..64).map(|t| (120 + 16 * (63 - t)) as f32).collect::<Vec<_>>());
    }
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn a_tiled_product_is_right_and_its_main_loop_is_clean() {
    const SIZE: usize = 256;
    let (gpu, module) = setup();
    let (a, b, c) = (noise(SIZE * SIZE, 2), noise(SIZE * SIZE, 3), gpu.allocate(4 * SIZE * SIZE));
    let transposed: Vec<_> = (0..SIZE * SIZE).map(|index| a[index % SIZE * SIZE + index / SIZE]).collect();
    let kernel = Kernel { grid: [2, 2, 1], block: [256, 1, 1], ..module.kernel("tiled_product") };
    kernel.run(&[gpu.upload(&transposed), gpu.upload(&b), c, SIZE as u64]).unwrap();
    assert_close(&gpu.download(c, SIZE * SIZE), &product(&a, &b, SIZE), 2e-5);

    let count = |name| counter(Some("tiled"), name);
    let loads = 4 * 8 * 2 * SIZE as u64 / 8;
    assert_eq!([count("loop.global_accesses"), count("loop.global_16")], [loads; 2]);
    assert_eq!([count("loop.sectors"), count("loop.least_sectors")], [16 * loads; 2]);
    assert_eq!([count("loop.shared_accesses"), count("loop.bank_conflicts")], [17 * loads, 0]);
    assert!(count("sectors") > count("least_sectors"), "the epilogue's stores are strided");
    assert!(
        count("instructions") > count("loop.instructions") && count("loop.instructions") > (SIZE.pow(3) / 32) as u64
    );
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn strides_cost_sectors_and_bank_conflicts() {
    let (gpu, module) = setup();
    let (x, y) = (gpu.upload(&[0f32; 1024]), gpu.allocate(128));
    let mut before = [0; 3];
    // The store to `y` always takes four sectors.
    for (strides, expected) in [([1, 1], [8, 8, 0]), ([2, 2], [12, 8, 1]), ([32, 32], [36, 8, 31]), ([0, 3], [5, 5, 0])]
    {
        module.kernel("strided").run(&[x, y, strides[0], strides[1]]).unwrap();
        let after = ["sectors", "least_sectors", "bank_conflicts"].map(|name| counter(Some("strided"), name));
        assert_eq!([0, 1, 2].map(|index| after[index] - before[index]), expected, "strides {strides:?}");
        before = after;
    }
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn wide_copies_need_their_full_alignment() {
    let (gpu, module) = setup();
    let (values, y) = (noise(256, 4), gpu.allocate(1024));
    let x = gpu.upload(&values);
    module.kernel("wide_copy").run(&[x, y]).unwrap();
    assert_eq!(gpu.download::<f32>(y, 256), values.rchunks(8).flatten().copied().collect::<Vec<_>>());
    let shift = if capability() >= 100 { 16 } else { 8 };
    assert_fails(module.kernel("wide_copy").run(&[x + shift, y]), &["MISALIGNED_ADDRESS"]);
}

#[test]
#[ignore = "needs scripts/with-gpu-sim"]
fn a_short_async_copy_is_filled_with_zeros() {
    let (gpu, module) = setup();
    // The last thread reads 14 bytes, and the input ends there.
    let (x, y) = (gpu.upload(&[7u8; 510]), gpu.allocate(512));
    module.kernel("zero_fill").run(&[x, y]).unwrap();
    let expected: Vec<u8> = (0..512).map(|index| if index % 16 < index / 16 % 17 { 7 } else { 0 }).collect();
    assert_eq!(gpu.download::<u8>(y, 512), expected);
}
