use super::require;
use crate::{Init, Message, Value};

/// Looks each token up in a table: `[..] u32` to `[.., width]`.
///
/// Its parameter is `weight`, `[vocabulary, width]`. A token that is not below `vocabulary` is an error.
///
/// ```
/// # use soklyn::prelude::*;
/// network! { struct Net: [2] u32 -> [2, 1] { table: Embedding(3, 1) } }
///
/// let net = Net::new(&Device::cpu(), 0)?;
/// net.params().set("table.weight", &[10.0, 20.0, 30.0])?;
/// let tokens = Batch::<1, _, u32>::from_slice(net.device(), &[2, 0])?;
/// assert_eq!(net.forward(&tokens)?.to_vec()?, [30.0, 10.0]);
/// # Ok::<(), soklyn::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Embedding {
    vocabulary: usize,
    width: usize,
    init: Init,
}

/// An [`Embedding`](struct@Embedding) of `vocabulary` tokens, each as `width` values.
pub const fn Embedding(vocabulary: usize, width: usize) -> Embedding {
    Embedding { vocabulary, width, init: Init::Normal(1.0) }
}

impl Embedding {
    /// How the table starts. The default is PyTorch's, `Init::Normal(1.0)`.
    pub const fn init(self, init: Init) -> Self {
        Self { init, ..self }
    }

    /// Applies the layer.
    pub const fn trace(self, x: Value<'_>) -> Value<'_> {
        if x.is_f32() {
            let message = Message::new("`Embedding` needs u32 tokens, but receives ").shape(x.shape());
            return x.fail(message.text(" f32; declare the input as `").shape(x.shape()).text(" u32`"));
        }
        if !(require::positive(x, "vocabulary", self.vocabulary) && require::positive(x, "width", self.width)) {
            return x;
        }
        x.param("weight", &[self.vocabulary, self.width], self.init).index_select(0, x)
    }
}
