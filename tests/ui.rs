//! Each misuse in `tests/ui` gives exactly one error from `cargo check`: the one in the `.stderr` file beside it.
//!
//! After changing a message, run this test with `TRYBUILD=overwrite` and read the difference.

use std::fs;

#[test]
fn each_misuse_gives_its_one_error() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");

    for entry in fs::read_dir("tests/ui").unwrap() {
        let path = entry.unwrap().path().with_extension("stderr");
        let text = fs::read_to_string(&path).unwrap();
        let count = |start: &str| text.lines().filter(|line| line.starts_with(start)).count();
        assert_eq!((count("error"), count("warning")), (1, 0), "errors and warnings in {}", path.display());
    }
}
