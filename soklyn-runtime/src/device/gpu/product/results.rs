//! What becomes of a kernel's sums: the epilogue, or partial sums that are joined later.
//!
//! The statements here expect `z`, `line`, `col` and an array `total` in scope.

use super::problem::Problem;
use super::uint;
use crate::device::gpu::{Launch, Source, Target, epilogue, splice};
use crate::program::Storage;
use soklyn_kernels::product::{JOIN, RUNS};

/// The way out for the sums of a product.
pub struct Results<'a> {
    pub problem: &'a Problem<'a>,
    /// How many neighbouring columns a thread holds.
    pub lanes: usize,
    pub splits: usize,
}

impl Results<'_> {
    /// Statements that run the epilogue on `total`, or store it as the partial sum of `split`.
    pub fn deliver(&self, source: &mut Source) -> String {
        if self.splits == 1 {
            return self.epilogue(source);
        }
        format!("WRITE_RUN({}, {} + split * {}, total);", self.lanes, self.partial(source), uint(self.stride()))
    }

    /// Statements that add up the partial sums in `total`, and run the epilogue.
    pub fn join(&self, source: &mut Source) -> String {
        let (first, stride) = (self.partial(source), uint(self.stride()));
        format!("add_published({}, total, {first}, {}, {stride});\n{}", self.lanes, self.splits, self.epilogue(source))
    }

    /// A launch that joins the splits after the one that computed them.
    pub fn join_launch(&self, tensors: &[Storage], target: &Target) -> Launch {
        let mut source = Source::new(tensors, target);
        let threads = target.max_threads.min(64);
        let text = splice(JOIN, &[("THREADS", &threads), ("JOIN", &self.join(&mut source))]);
        let text = self.complete(&mut source, &text);
        source.launch("join_splits", &text, [self.problem.sums().div_ceil(threads * self.lanes), 1, 1], threads)
    }

    /// Fills in the extents that every product template has, and puts in front what they all call.
    pub fn complete(&self, source: &mut Source, text: &str) -> String {
        let problem = self.problem;
        let text = splice(
            text,
            &[
                ("BATCH", &source.extent(problem.batch)),
                ("BATCH_CAPACITY", &uint(problem.batch.capacity)),
                ("LINES", &source.extent(problem.lines)),
                ("LINE_CAPACITY", &uint(problem.lines.capacity)),
                ("TERMS", &source.extent(problem.terms)),
                ("COLS", &uint(problem.cols)),
                ("LANES", &self.lanes),
            ],
        );
        [RUNS, &problem.locators, &text].join("\n")
    }

    fn epilogue(&self, source: &mut Source) -> String {
        let totals: Vec<_> = (0..self.lanes).map(|lane| format!("total[{lane}]")).collect();
        let block = epilogue(source, self.problem.epilogue, "row", "result_col(z, col)", &totals);
        format!("uint row;\nif (result_row(z, line, &row)) {block}")
    }

    /// Floats between the partial sums of one split and the next.
    fn stride(&self) -> usize {
        self.problem.sums().next_multiple_of(4)
    }

    /// A pointer to the first split's sum. Products are side by side, as the groups of a convolution are.
    fn partial(&self, source: &mut Source) -> String {
        let scratch = source.scratch(0, self.splits * self.stride());
        format!("{scratch} + ((line * {} + z) * {} + col)", uint(self.problem.batch.capacity), uint(self.problem.cols))
    }
}
