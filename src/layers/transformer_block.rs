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
    options: Options,
    mask: Option<Value<'g>>,
}

#[derive(Clone, Copy)]
struct Options {
    heads: usize,
    hidden: usize,
    causal: bool,
    dropout: f32,
    /// `None` for ReLU.
    gelu: Option<Gelu>,
    norm: LayerNorm,
    norm_first: bool,
}

/// A [`TransformerBlock`](struct@TransformerBlock) with this many heads.
pub const fn TransformerBlock<'g>(heads: usize) -> TransformerBlock<'g> {
    let options = Options {
        heads,
        hidden: 2048,
        causal: false,
        dropout: 0.0,
        gelu: Some(Gelu),
        norm: LayerNorm,
        norm_first: true,
    };
    TransformerBlock { options, mask: None }
}

impl<'g> TransformerBlock<'g> {
    /// The width between `linear1` and `linear2`. The default is PyTorch's, 2048.
    pub const fn hidden(self, hidden: usize) -> Self {
        Self { options: Options { hidden, ..self.options }, ..self }
    }

    /// Lets each step see only itself and those before it.
    pub const fn causal(self) -> Self {
        Self { options: Options { causal: true, ..self.options }, ..self }
    }

    /// Ignores the steps where this named value, `[length]`, is not 0.
    pub const fn padding_mask(self, mask: Value<'g>) -> Self {
        Self { mask: Some(mask), ..self }
    }

    /// Dropout of the attention weights, after the activation, and at the end of both branches.
    pub const fn dropout(self, dropout: f32) -> Self {
        Self { options: Options { dropout, ..self.options }, ..self }
    }

    /// Puts each norm after its sum, rather than at the start of its branch.
    pub const fn post_norm(self) -> Self {
        Self { options: Options { norm_first: false, ..self.options }, ..self }
    }

    /// Uses ReLU as the activation.
    pub const fn relu(self) -> Self {
        Self { options: Options { gelu: None, ..self.options }, ..self }
    }

    /// Uses the tanh form of GELU, as GPT-2 does.
    pub const fn gelu_tanh(self) -> Self {
        Self { options: Options { gelu: Some(Gelu.tanh()), ..self.options }, ..self }
    }

    /// What the norms add to the variance. The default is 1e-5.
    pub const fn eps(self, eps: f32) -> Self {
        Self { options: Options { norm: LayerNorm.eps(eps), ..self.options }, ..self }
    }

    /// Applies the layer.
    pub const fn trace(self, x: Value<'g>) -> Value<'g> {
        Layers(self.options, if let Some(mask) = self.mask { mask } else { x }, self.mask.is_some()).trace(x)
    }
}

impl Options {
    const fn attention<'g>(self, mask: Value<'g>, masked: bool) -> MultiHeadAttention<'g> {
        let attention = MultiHeadAttention(self.heads).dropout(self.dropout);
        let attention = if self.causal { attention.causal() } else { attention };
        if masked { attention.padding_mask(mask) } else { attention }
    }
}

crate::network! {
    block Layers(with: Options, mask: Value, masked: bool) {
        as x,
        residual {
            if with.norm_first { norm1: with.norm },
            self_attn: with.attention(mask, masked), Dropout(with.dropout),
        },
        if !with.norm_first { norm1: with.norm },
        residual {
            if with.norm_first { norm2: with.norm },
            linear1: Dense(with.hidden),
            if with.gelu.is_some() { with.gelu.unwrap() } else { Relu },
            Dropout(with.dropout), linear2: Dense(x.dim(-1)), Dropout(with.dropout),
        },
        if !with.norm_first { norm2: with.norm },
    }
}
