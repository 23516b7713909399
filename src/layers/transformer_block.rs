use super::{Dense, Dropout, Gelu, LayerNorm, MultiHeadAttention, Relu};
use crate::Value;

/// `x + attention(norm1(x))`, then `x + linear2(gelu(linear1(norm2(x))))`, on a sequence `[length, width]`.
///
/// It is PyTorch's `TransformerEncoderLayer` with `batch_first`, `norm_first`, GELU and no dropout, and its parameters
/// are under the same names: `self_attn`, `linear1`, `linear2`, `norm1` and `norm2`.
///
/// ```
/// # use soklyn::prelude::*;
/// network! { struct Net: [10, 8] -> [10, 8] { block: TransformerBlock(2).hidden(32).causal() } }
///
/// assert_eq!(Net::new(&Device::cpu(), 0)?.params().shape("block.linear1.weight")?, [32, 8]);
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct TransformerBlock<'g> {
    attention: MultiHeadAttention<'g>,
    hidden: usize,
    dropout: f32,
    /// `None` for ReLU.
    gelu: Option<Gelu>,
    eps: f32,
    norm_first: bool,
}

/// A [`TransformerBlock`](struct@TransformerBlock) with this many heads.
pub const fn TransformerBlock<'g>(heads: usize) -> TransformerBlock<'g> {
    let attention = MultiHeadAttention(heads);
    TransformerBlock { attention, hidden: 2048, dropout: 0.0, gelu: Some(Gelu), eps: 1e-5, norm_first: true }
}

impl<'g> TransformerBlock<'g> {
    /// The width between `linear1` and `linear2`. The default is PyTorch's, 2048.
    pub const fn hidden(self, hidden: usize) -> Self {
        Self { hidden, ..self }
    }

    /// Lets each step see only itself and those before it.
    pub const fn causal(self) -> Self {
        Self { attention: self.attention.causal(), ..self }
    }

    /// Ignores the steps where this named value, `[length]`, is not 0.
    pub const fn padding_mask(self, mask: Value<'g>) -> Self {
        Self { attention: self.attention.padding_mask(mask), ..self }
    }

    /// Dropout of the attention weights, after the activation, and at the end of both branches.
    pub const fn dropout(self, dropout: f32) -> Self {
        Self { attention: self.attention.dropout(dropout), dropout, ..self }
    }

    /// Puts each norm after its sum, rather than at the start of its branch.
    pub const fn post_norm(self) -> Self {
        Self { norm_first: false, ..self }
    }

    /// Uses ReLU as the activation.
    pub const fn relu(self) -> Self {
        Self { gelu: None, ..self }
    }

    /// Uses the tanh form of GELU, as GPT-2 does.
    pub const fn gelu_tanh(self) -> Self {
        Self { gelu: Some(Gelu.tanh()), ..self }
    }

    /// What the norms add to the variance. The default is 1e-5.
    pub const fn eps(self, eps: f32) -> Self {
        Self { eps, ..self }
    }

    /// Applies the layer.
    pub const fn trace(self, x: Value<'g>) -> Value<'g> {
        let Self { attention, hidden, dropout, gelu, eps, norm_first } = self;
        Layers(attention, hidden, dropout, Activation(gelu), LayerNorm.eps(eps), norm_first).trace(x)
    }
}

#[derive(Clone, Copy)]
struct Activation(Option<Gelu>);

impl Activation {
    const fn trace(self, x: Value<'_>) -> Value<'_> {
        if let Some(gelu) = self.0 { gelu.trace(x) } else { Relu.trace(x) }
    }
}

crate::network! {
    block Layers(attention: MultiHeadAttention<'_>, hidden: usize, p: f32, activation: Activation, norm: LayerNorm, first: bool) {
        as x,
        residual { if first { norm1: norm }, self_attn: attention, Dropout(p) },
        if !first { norm1: norm },
        residual { if first { norm2: norm }, linear1: Dense(hidden), activation, Dropout(p), linear2: Dense(x.dim(-1)), Dropout(p) },
        if !first { norm2: norm },
    }
}
