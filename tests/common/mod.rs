//! What the test binaries share: one body for every device, comparisons that fail on NaN, and seeded numbers.

#![allow(dead_code, unused_macros, unused_imports, reason = "each test binary uses a part")]

use std::path::{Path, PathBuf};

/// Makes the tests `cpu::NAME`, `cuda::NAME` and `opencl::NAME` from each `fn NAME(&Device) -> soklyn::Result<()>`.
///
/// Use it once in a module: `on_every_device!(first, second);`. Only the CPU's run without `--include-ignored`.
macro_rules! on_every_device {
    ($($name:ident),+ $(,)?) => {
        mod cpu {$(
            #[test]
            fn $name() -> soklyn::Result<()> {
                super::$name(&soklyn::prelude::Device::cpu())
            }
        )+}

        mod cuda {$(
            #[test]
            #[ignore = "needs a GPU or scripts/with-gpu-sim"]
            fn $name() -> soklyn::Result<()> {
                super::$name(&soklyn::prelude::Device::cuda(0)?)
            }
        )+}

        mod opencl {$(
            #[test]
            #[ignore = "needs an OpenCL device, such as PoCL"]
            fn $name() -> soklyn::Result<()> {
                super::$name(&soklyn::prelude::Device::opencl(0)?)
            }
        )+}
    };
}
pub(crate) use on_every_device;

/// Each value is within `tolerance · (1 + |expected|)` of the expected one. A NaN on either side fails.
#[track_caller]
pub fn assert_close(what: &str, got: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(got.len(), expected.len(), "{what}: the lengths differ");
    for (index, (&got, &expected)) in got.iter().zip(expected).enumerate() {
        let close =
            got == expected || (expected.is_finite() && (got - expected).abs() <= tolerance * (1.0 + expected.abs()));
        assert!(close, "{what}: element {index} is {got}, expected {expected} within {tolerance}");
    }
}

/// The values have the same bits, and none is NaN.
#[track_caller]
pub fn assert_same_bits(what: &str, got: &[f32], expected: &[f32]) {
    assert_eq!(got.len(), expected.len(), "{what}: the lengths differ");
    for (index, (got, expected)) in got.iter().zip(expected).enumerate() {
        assert!(
            got.to_bits() == expected.to_bits() && !got.is_nan(),
            "{what}: element {index} is {got}, not {expected}"
        );
    }
}

/// The result is an error whose message holds every one of `parts`. Returns it.
#[track_caller]
pub fn assert_error<T>(result: soklyn::Result<T>, parts: &[&str]) -> soklyn::Error {
    let Err(error) = result else { panic!("expected an error that mentions {parts:?}, but the call succeeded") };
    for part in parts {
        assert!(error.to_string().contains(part), "the error does not mention `{part}`: {error}");
    }
    error
}

/// Seeded random numbers.
pub struct Random(pub u64);

impl Random {
    /// A number in `0..limit`.
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (((self.0 >> 32) * limit as u64) >> 32) as usize
    }

    /// Numbers in [-1, 1).
    pub fn floats(&mut self, count: usize) -> Vec<f32> {
        (0..count).map(|_| self.below(1 << 16) as f32 / 32768.0 - 1.0).collect()
    }

    /// Classes in `0..classes`.
    pub fn classes(&mut self, count: usize, classes: usize) -> Vec<u32> {
        (0..count).map(|_| self.below(classes) as u32).collect()
    }
}

/// An empty folder of a test's own, removed when it is dropped.
#[derive(Debug)]
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new() -> Self {
        static NEXT: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        let number = NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let folder = std::env::temp_dir().join(format!("soklyn-test-{}-{number}", std::process::id()));
        std::fs::create_dir_all(&folder).unwrap();
        Self(folder)
    }

    /// The path of a file in it.
    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.join(name)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}
