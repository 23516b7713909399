//! The workloads' networks. `more` is added to each hidden width, to show that no kernel is tuned to one size.

use soklyn::prelude::*;

network! {
    pub struct Tiny(more: usize = 0): [32] -> [4] {
        Dense(16 + more), LeakyRelu(0.01), Dense(8 + more), LeakyRelu(0.01), Dense(4),
    }

    pub struct Policy(more: usize = 0): [17] -> [6] {
        Dense(256 + more), Relu, Dense(256 + more), Relu, Dense(6),
    }

    pub struct Classifier(more: usize = 0): [784] -> [10] {
        Dense(512 + more), LayerNorm, Silu, Dropout(0.1),
        Dense(256 + more), LayerNorm, Silu, Dropout(0.1),
        Dense(10),
    }

    pub struct Field(more: usize = 0): [32] -> [4] {
        repeat 4 { Dense(64 + more), Relu }, Dense(4),
    }

    pub struct Wide(more: usize = 0): [1024] -> [1024] {
        Dense(2048 + more), Relu, Dense(2048 + more), Relu, Dense(1024),
    }

    pub struct Convnet(more: usize = 0): [1, 28, 28] -> [10] {
        Conv2d(32 + more, 3).padding(1).bias(false), BatchNorm, Relu, MaxPool2d(2),
        Conv2d(64 + more, 3).padding(1).bias(false), BatchNorm, Relu, MaxPool2d(2),
        Flatten, Dense(128 + more), Relu, Dense(10),
    }

    block Basic(out: usize, stride: usize) {
        residual {
            Conv2d(out, 3).stride(stride).padding(1).bias(false), BatchNorm, Relu,
            Conv2d(out, 3).padding(1).bias(false), BatchNorm,
        } shortcut {
            if stride != 1 { Conv2d(out, 1).stride(stride).bias(false), BatchNorm }
        },
        Relu,
    }

    pub struct Resnet18(more: usize = 0): [3, 224, 224] -> [1000] {
        Conv2d(64 + more, 7).stride(2).padding(3).bias(false), BatchNorm, Relu, MaxPool2d(3).stride(2).padding(1),
        Basic(64 + more, 1), Basic(64 + more, 1), Basic(128 + more, 2), Basic(128 + more, 1),
        Basic(256 + more, 2), Basic(256 + more, 1), Basic(512 + more, 2), Basic(512 + more, 1),
        GlobalAvgPool, Dense(1000),
    }
}

network! {
    pub struct Gpt(wider: usize = 0): [64] u32 -> [64, 256] {
        Embedding(256, 128 + 4 * wider), LearnedPositions,
        repeat 4 { TransformerBlock(4).hidden(512 + wider).causal() },
        LayerNorm, Dense(256),
    }

    pub struct Recurrent(wider: usize = 0): [50, 128] -> [10] { Lstm(128 + wider), LastStep, Dense(10) }
}
