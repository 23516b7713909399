//! GPT-2, and how its published file maps to Soklyn's names.

use soklyn::prelude::*;
use std::path::Path;

pub const VOCABULARY: usize = 50257;

network! {
    /// The model of 124 million parameters, on `LENGTH` tokens: at most 1024.
    pub struct Gpt2<const LENGTH: usize>: [LENGTH] u32 -> [LENGTH, VOCABULARY] {
        wte: Embedding(VOCABULARY, 768), wpe: LearnedPositions.context(1024),
        h: repeat 12 { TransformerBlock(12).hidden(3072).causal().gelu_tanh() },
        ln_f: LayerNorm, lm_head: Dense(VOCABULARY).tied("wte"),
    }
}

const RENAMED: [(&str, &str); 6] = [
    ("attn.c_attn.", "self_attn.in_proj_"),
    ("attn.c_proj", "self_attn.out_proj"),
    ("mlp.c_fc", "linear1"),
    ("mlp.c_proj", "linear2"),
    ("ln_1", "norm1"),
    ("ln_2", "norm2"),
];

/// The published file also holds each block's causal mask, and keeps the blocks' matrices as `[in, out]`.
pub fn load<const LENGTH: usize>(device: &Device, path: impl AsRef<Path>) -> soklyn::Result<Gpt2<LENGTH>> {
    let weights = Weights::open(path)?
        .skip(|name| name.ends_with(".attn.bias"))
        .transpose(|name| name.contains(".c_") && name.ends_with(".weight"))?
        .rename(|name| RENAMED.iter().fold(name.to_owned(), |name, (old, new)| name.replace(old, new)))?;
    Gpt2::from_weights(device, &weights)
}
