//! Scaled dot-product attention.

use super::Value;
use crate::graph::{Message, Op, Order, Type};
use crate::program::{AttentionForm, AttentionPass};
use crate::scalar::{DType, Precision, Unary};

/// The widest head whose tiles fit a GPU's shared memory.
const WIDEST_TILED_HEAD: usize = 128;
const HEADS_FIRST: Order = Order::swap(1, 2);

impl<'g> Value<'g> {
    /// `softmax(q·kᵀ / √width)·v` for each head. This value holds the queries, `[queries, heads, width]`, and the
    /// keys and values are `[keys, heads, width]`.
    ///
    /// A key is ignored where `mask`, `[keys]`, is not 0; with `causal`, query `i` also ignores the keys after `i`. A
    /// query that sees no key gives zeros. Each weight is dropped with probability `dropout`. For heads up to 128 wide,
    /// memory grows with the lengths and not with their product.
    pub const fn attention(self, keys: Self, values: Self, mask: Option<Self>, causal: bool, dropout: f32) -> Self {
        if !(self.require_f32("attention") && keys.require_f32("attention") && values.require_f32("attention")) {
            return self;
        }
        let shape = self.ty.shape;
        if shape.rank() != 4 || !shape.with(1, 1).same(&keys.ty.shape.with(1, 1)) {
            return self.mismatch("attention", keys, "are not [lines, heads, width] with the same heads and width");
        }
        if !keys.ty.shape.same(&values.ty.shape) {
            return keys.mismatch("attention", values, "of the keys and the values must be equal");
        }
        if !(dropout >= 0.0 && dropout < 1.0) {
            return self
                .fail(Message::new("the probability of dropping is ").decimal(dropout).text("; it must be in [0, 1)"));
        }
        let form =
            AttentionForm { causal, masked: mask.is_some(), dropout: dropout.to_bits(), precision: Precision::F32 };
        let mask = match mask {
            Some(mask) if mask.is_f32() && mask.ty.shape.same(&keys.ty.shape.removed(3).removed(2)) => {
                self.with_own_rows(mask)
            }
            Some(mask) => return keys.mismatch("attention", mask, "differ: the mask needs one f32 for each key"),
            None => self,
        };
        let (k, v) = (self.with_own_rows(keys), self.with_own_rows(values));
        let key = if dropout > 0.0 { self.random_stream() } else { self };
        if shape.dim(1) == 1 || shape.dim(3) > WIDEST_TILED_HEAD {
            let output = self.show_batch().attention_by_formula(k, v, mask, key, form);
            return if self.hidden == 1 { output.hide_batch() } else { output };
        }
        let mut inputs = [self.id, k.id, v.id, self.id, mask.id, key.id, self.id, self.id];
        inputs[6] = self.derive(Op::Attention(AttentionPass::Totals, form), &inputs, self.ty.resized(3, 1)).id;
        self.derive(Op::Attention(AttentionPass::Output, form), &inputs, self.ty)
    }

    /// Another value, with every axis showing, that follows this one's batch.
    const fn with_own_rows(self, other: Self) -> Self {
        other.show_batch().retyped(Type { rows: self.ty.rows, ..other.ty })
    }

    /// The same from plain operations, which hold every score.
    pub(in crate::graph) const fn attention_by_formula(
        self,
        k: Self,
        v: Self,
        mask: Self,
        key: Self,
        form: AttentionForm,
    ) -> Self {
        let scores = self.permuted(HEADS_FIRST).product(k.permuted(HEADS_FIRST), [false, true]);
        let scores = scores.div(self.constant(self.dim(-1) as f32).sqrt());
        let mut ignored = if form.causal { scores.positions(2).lt(scores.positions(3)) } else { scores.full_like(0.0) };
        if form.masked {
            ignored = ignored.add(mask.unsqueeze(1).unsqueeze(1).abs());
        }
        let mut weights = scores.masked_fill(ignored, f32::MIN).softmax(-1).masked_fill(ignored, 0.0);
        let dropout = f32::from_bits(form.dropout);
        if dropout > 0.0 {
            let draws =
                key.hash(scores.derive(Op::Iota, &[], scores.ty.of(DType::U32))).unary(Unary::Fraction, "attention");
            weights = weights.scale(1.0 / (1.0 - dropout)).masked_fill(draws.lt(self.constant(dropout)), 0.0);
        }
        weights.product(v.permuted(HEADS_FIRST), [false; 2]).permuted(HEADS_FIRST)
    }
}
