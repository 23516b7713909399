use super::{Dense, require};
use crate::{Init, Message, Param, Value};

/// `concat(softmax(qₕ·kₕᵀ / √(width / heads))·vₕ)·Wₒᵀ + bₒ`, on a sequence `[length, width]`, where the queries, keys
/// and values are linear in the input. PyTorch's `MultiheadAttention` with `batch_first`.
///
/// Its parameters are `in_proj_weight`, `[3·width, width]`, `in_proj_bias`, `out_proj.weight` and `out_proj.bias`.
///
/// ```
/// # use soklyn::prelude::*;
/// network! {
///     struct Net: (x: [5, 8], source: [3, 8], padding: [3]) -> [5, 8] {
///         own: MultiHeadAttention(2).causal(),
///         cross: MultiHeadAttention(2).memory(source).padding_mask(padding),
///     }
/// }
/// assert_eq!(Net::PARAMS, 2 * 4 * (8 * 8 + 8));
/// ```
#[derive(Clone, Copy)]
pub struct MultiHeadAttention<'g> {
    heads: usize,
    causal: bool,
    dropout: f32,
    memory: Option<Value<'g>>,
    mask: Option<Value<'g>>,
}

/// A [`MultiHeadAttention`](struct@MultiHeadAttention) of a sequence to itself.
pub const fn MultiHeadAttention<'g>(heads: usize) -> MultiHeadAttention<'g> {
    MultiHeadAttention { heads, causal: false, dropout: 0.0, memory: None, mask: None }
}

impl<'g> MultiHeadAttention<'g> {
    /// Lets each step see only itself and those before it.
    pub const fn causal(self) -> Self {
        Self { causal: true, ..self }
    }

    /// In training, drops each attention weight with this probability.
    pub const fn dropout(self, dropout: f32) -> Self {
        Self { dropout, ..self }
    }

    /// Takes the keys and values from this named sequence, of the same width.
    pub const fn memory(self, memory: Value<'g>) -> Self {
        Self { memory: Some(memory), ..self }
    }

    /// Ignores the keys where this named value, with one element for each, is not 0. A step that sees no key gets the
    /// output's bias.
    pub const fn padding_mask(self, mask: Value<'g>) -> Self {
        Self { mask: Some(mask), ..self }
    }

    /// Applies the layer.
    pub const fn trace(self, x: Value<'g>) -> Value<'g> {
        let source = if let Some(memory) = self.memory { memory } else { x };
        if !(self.accepts(x, source)
            && require::padding_mask(source, self.mask)
            && require::probability(x, self.dropout))
        {
            return x;
        }
        let width = x.dim(1);
        let weight =
            x.declare(Param::new("in_proj_weight", &[3 * width, width], Init::XavierUniform(1.0)).stored(&[1, 0]));
        let (weight, bias) = (weight.transpose(0, 1), x.param("in_proj_bias", &[3 * width], Init::Constant(0.0)));
        let (queries, pairs) = if self.memory.is_some() {
            let queries = x.matmul(weight.narrow(1, 0, width)).add(bias.narrow(0, 0, width));
            (queries, source.matmul(weight.narrow(1, width, 2 * width)).add(bias.narrow(0, width, 2 * width)))
        } else {
            let all = x.matmul(weight).add(bias);
            (all, all)
        };
        let first_key = pairs.dim(1).saturating_sub(2 * width);
        let (q, k, v) = (
            self.split(queries, 0, width),
            self.split(pairs, first_key, width),
            self.split(pairs, first_key + width, width),
        );
        let attended = match (x.stream_position(), self.mask) {
            (Some(position), _) => attend_to_cache(q, k, v, position, x.sequence_length()),
            (None, mask) => {
                let mask = if let Some(mask) = mask { Some(mask.to_f32()) } else { None };
                q.attention(k, v, mask, self.causal, if x.is_training() { self.dropout } else { 0.0 })
            }
        };
        Projected(width).trace(attended.reshape(x.shape()))
    }

    const fn accepts(&self, x: Value<'g>, source: Value<'g>) -> bool {
        let name = "MultiHeadAttention";
        if !(require::sequence(x, name)
            && require::sequence(source, name)
            && require::positive(x, "number of heads", self.heads))
        {
            return false;
        }
        let message = if !x.dim(1).is_multiple_of(self.heads) {
            Message::new("the width ").number(x.dim(1)).text(" does not divide into ").number(self.heads).text(" heads")
        } else if source.dim(1) != x.dim(1) {
            Message::new("the memory is ").number(source.dim(1)).text(" wide, but the input ").number(x.dim(1))
        } else if x.stream_position().is_some() && (!self.causal || self.memory.is_some() || self.mask.is_some()) {
            Message::new("a generator needs attention that is `causal`, with no memory and no padding mask")
        } else {
            return true;
        };
        require::refuse(x, message)
    }

    const fn split(&self, packed: Value<'g>, first: usize, width: usize) -> Value<'g> {
        packed.narrow(1, first, width).reshape(&[packed.dim(0), self.heads, width / self.heads])
    }
}

crate::network! {
    block Projected(width: usize) { out_proj: Dense(width).bias_init(Init::Constant(0.0)) }
}

/// Attention of one step to itself and to the cached keys and values of those before it.
const fn attend_to_cache<'g>(
    q: Value<'g>,
    k: Value<'g>,
    v: Value<'g>,
    position: Value<'g>,
    context: usize,
) -> Value<'g> {
    let (q, k, v) = (q.transpose(0, 1), k.transpose(0, 1), v.transpose(0, 1));
    let shape = [q.dim(0), context, q.dim(2)];
    let (keys, values) = (q.carried(&shape), q.carried(&shape));
    let is_now = keys.positions(1).eq(position);
    keys.update(is_now.select(k, keys));
    values.update(is_now.select(v, values));

    // This step's own key goes beside the cache as it was, so that the new cache is only ever written in place.
    let earlier = q.matmul(keys.transpose(1, 2));
    let earlier = earlier.masked_fill(earlier.positions(2).ge(position), f32::NEG_INFINITY);
    let weights = earlier.concat(&[q.mul(k).sum(&[2])], 2).div(q.constant(shape[2] as f32).sqrt()).softmax(2);
    weights.narrow(2, 0, context).matmul(values).add(weights.narrow(2, context, 1).mul(v)).transpose(0, 1)
}
