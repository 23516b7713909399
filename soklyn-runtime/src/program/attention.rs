//! Attention and its gradients, as kernels that never hold all the scores.

use super::{Extent, Operand};
use crate::scalar::Precision;

/// What an attention kernel computes. With `s = q·k / √width`, a weight is `p = exp(s - total)`, or 0 where masked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AttentionPass {
    /// Each query's total, `log Σ exp(s)`; 0 if all its keys are masked.
    Totals,
    /// `Σ dropped(p) · v`.
    Output,
    /// `Σ ds · k`, where `ds = p · (dropped(upstream·v) - agreement) / √width`.
    Queries,
    /// `Σ ds · q`.
    Keys,
    /// `Σ dropped(p) · upstream`.
    Values,
}

/// How queries meet keys, apart from the shapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttentionForm {
    /// Query `i` sees only keys up to `i`.
    pub causal: bool,
    /// There is a mask of keys to ignore.
    pub masked: bool,
    /// The bits of the probability with which `dropped` gives 0; otherwise it divides by the complement.
    pub dropout: u32,
    /// The format to which weights are rounded before they are summed with.
    pub precision: Precision,
}

/// A `[sample, line, head, width]` tensor whose last axis is contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Heads {
    /// Its first element.
    pub start: Operand,
    /// Elements between samples, between lines and between heads.
    pub strides: [usize; 3],
}

/// One pass of attention. An operand that the pass or the form does not use names the queries.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    /// What is computed.
    pub pass: AttentionPass,
    /// How queries meet keys.
    pub form: AttentionForm,
    /// The number of samples.
    pub samples: Extent,
    /// The number of heads.
    pub heads: usize,
    /// The width of a head.
    pub width: usize,
    /// The number of queries, and of keys.
    pub lines: [usize; 2],
    /// The queries, the keys, the values, and the gradient of the output.
    pub factors: [Heads; 4],
    /// `[sample, key]`: not 0 for a key to ignore.
    pub mask: Operand,
    /// The `u32` that, hashed with a weight's position in `[sample, head, query, key]`, decides whether to drop it.
    pub random_key: Operand,
    /// `[sample, query, head]`: the result of [`AttentionPass::Totals`].
    pub totals: Operand,
    /// `[sample, query, head]`: the output times its gradient, summed over the width.
    pub agreement: Operand,
    /// The row-major result.
    pub output: Operand,
}

/// Every pass has one shape: a line of the result, its *own*, sums over all the *other* side's lines.
#[derive(Clone, Copy, Debug)]
pub struct AttentionRoles {
    /// Whether the own lines are queries, rather than keys.
    pub owns_queries: bool,
    /// The number of own lines, and of other lines.
    pub lines: [usize; 2],
    /// The own and the other factor of the scores.
    pub scores: [Heads; 2],
    /// The own and the other factor of `upstream·v`, if the pass needs it.
    pub slopes: Option<[Heads; 2]>,
    /// The other side's lines that are summed. It is the other factor of the scores if there are `slopes`.
    pub summed: Heads,
}

impl Attention {
    /// Which operand plays which part in this pass.
    pub fn roles(&self) -> AttentionRoles {
        let ([q, k, v, upstream], [queries, keys]) = (self.factors, self.lines);
        let (owns_queries, slopes, summed) = match self.pass {
            AttentionPass::Totals | AttentionPass::Output => (true, None, v),
            AttentionPass::Queries => (true, Some([upstream, v]), k),
            AttentionPass::Keys => (false, Some([v, upstream]), q),
            AttentionPass::Values => (false, None, upstream),
        };
        let (lines, scores) = if owns_queries { ([queries, keys], [q, k]) } else { ([keys, queries], [k, q]) };
        AttentionRoles { owns_queries, lines, scores, slopes, summed }
    }

    /// What scores are multiplied by.
    pub fn scale(&self) -> f32 {
        (self.width as f32).sqrt().recip()
    }

    /// All that it reads.
    pub fn operands(&self) -> impl Iterator<Item = Operand> {
        self.factors.map(|heads| heads.start).into_iter().chain([
            self.mask,
            self.random_key,
            self.totals,
            self.agreement,
        ])
    }
}
