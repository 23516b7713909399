//! What the layers with a weight and a bias share.

use super::channels;
use crate::{Init, Message, Param, Value};

/// The options of a weight and its bias.
#[derive(Clone, Copy, Debug)]
pub(super) struct WeightOptions {
    pub init: Init,
    pub has_bias: bool,
    pub bias_init: Option<Init>,
    pub l1: f32,
    pub l2: f32,
}

impl WeightOptions {
    pub const DEFAULT: Self = Self { init: Init::Default, has_bias: true, bias_init: None, l1: 0.0, l2: 0.0 };

    /// Declares `weight`, with its axes kept in memory in the order `stored`.
    pub const fn weight<'g>(&self, x: Value<'g>, shape: &[usize], stored: &[usize]) -> Value<'g> {
        let penalty = if self.l1 >= 0.0 && self.l1.is_finite() { self.l2 } else { self.l1 };
        if !(penalty >= 0.0 && penalty.is_finite()) {
            x.fail(Message::new("a penalty is ").decimal(penalty).text("; it must be finite and at least 0"));
        }
        x.declare(Param::new("weight", shape, self.init).stored(stored).penalties(self.l1, self.l2))
    }

    /// Declares `bias` if there is one, and adds it along the first axis.
    pub const fn biased_channels<'g>(&self, y: Value<'g>, weight: Value<'g>) -> Value<'g> {
        if self.has_bias { channels::to_first(self.biased(channels::to_last(y), weight)) } else { y }
    }

    /// Declares `bias` if there is one, and adds it along the last axis.
    pub const fn biased<'g>(&self, y: Value<'g>, weight: Value<'g>) -> Value<'g> {
        if !self.has_bias {
            return y;
        }
        let init = match (self.bias_init, weight.shape()) {
            (Some(init), _) => init,
            (None, [first, ..]) => Init::FanIn(weight.elements() / *first),
            (None, []) => return y,
        };
        y.add(y.param("bias", &[y.dim(-1)], init))
    }
}

/// The builder methods of a layer with a field `weights`.
macro_rules! weight_options {
    () => {
        /// Whether it adds a trained bias. The default is `true`.
        pub const fn bias(mut self, bias: bool) -> Self {
            self.weights.has_bias = bias;
            self
        }

        /// How the weight starts. The default is PyTorch's.
        pub const fn init(mut self, init: $crate::Init) -> Self {
            self.weights.init = init;
            self
        }

        /// How the bias starts. The default is PyTorch's.
        pub const fn bias_init(mut self, init: $crate::Init) -> Self {
            self.weights.bias_init = Some(init);
            self
        }

        /// Adds `coefficient · Σ|w|`, over the weight, to what a trainer minimises.
        pub const fn l1(mut self, coefficient: f32) -> Self {
            self.weights.l1 = coefficient;
            self
        }

        /// Adds `coefficient · Σw²`, over the weight, to what a trainer minimises.
        pub const fn l2(mut self, coefficient: f32) -> Self {
            self.weights.l2 = coefficient;
            self
        }
    };
}
pub(super) use weight_options;
