#![doc = include_str!("../../docs/layers.md")]
// A layer is made by a function or a constant with the name of its type.
#![allow(non_snake_case, non_upper_case_globals)]

// What layers share.
mod affine;
mod channels;
mod padding;
mod require;
mod weights;
mod window;

mod add;
mod avg_pool2d;
mod batch_norm;
mod concat;
mod conv1d;
mod conv2d;
mod conv_transpose2d;
mod dense;
mod dropout;
mod flatten;
mod gelu;
mod global_avg_pool;
mod group_norm;
mod layer_norm;
mod leaky_relu;
mod max_pool2d;
mod mish;
mod mul;
mod permute;
mod relu;
mod reshape;
mod rms_norm;
mod sigmoid;
mod silu;
mod softmax;
mod tanh;
mod upsample;

pub use add::Add;
pub use avg_pool2d::AvgPool2d;
pub use batch_norm::BatchNorm;
pub use concat::Concat;
pub use conv_transpose2d::ConvTranspose2d;
pub use conv1d::Conv1d;
pub use conv2d::Conv2d;
pub use dense::Dense;
pub use dropout::Dropout;
pub use flatten::Flatten;
pub use gelu::Gelu;
pub use global_avg_pool::GlobalAvgPool;
pub use group_norm::GroupNorm;
pub use layer_norm::LayerNorm;
pub use leaky_relu::LeakyRelu;
pub use max_pool2d::MaxPool2d;
pub use mish::Mish;
pub use mul::Mul;
pub use padding::PaddingMode;
pub use permute::Permute;
pub use relu::Relu;
pub use reshape::Reshape;
pub use rms_norm::RmsNorm;
pub use sigmoid::Sigmoid;
pub use silu::Silu;
pub use softmax::Softmax;
pub use tanh::Tanh;
pub use upsample::Upsample;
