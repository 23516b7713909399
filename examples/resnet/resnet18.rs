//! ResNet-18, with the parameter names of timm and torchvision.

use soklyn::prelude::*;

network! {
    /// Two convolutions, added to their input.
    block BasicBlock(out: usize, stride: usize) {
        as x,
        residual {
            conv1: Conv2d(out, 3).stride(stride).padding(1).bias(false), bn1: BatchNorm, Relu,
            conv2: Conv2d(out, 3).padding(1).bias(false), bn2: BatchNorm,
        } shortcut {
            if stride != 1 || x.dim(0) != out {
                downsample: { Conv2d(out, 1).stride(stride).bias(false), BatchNorm }
            }
        },
        Relu,
    }

    /// From a square picture, normalised as ImageNet's were, to a logit for each class.
    pub struct ResNet18<const SIDE: usize, const CLASSES: usize>: [3, SIDE, SIDE] -> [CLASSES] {
        conv1: Conv2d(64, 7).stride(2).padding(3).bias(false), bn1: BatchNorm, Relu,
        MaxPool2d(3).stride(2).padding(1),
        layer1: { BasicBlock(64, 1), BasicBlock(64, 1) },
        layer2: { BasicBlock(128, 2), BasicBlock(128, 1) },
        layer3: { BasicBlock(256, 2), BasicBlock(256, 1) },
        layer4: { BasicBlock(512, 2), BasicBlock(512, 1) },
        GlobalAvgPool,
        fc: Dense(CLASSES),
    }
}

const _: () = assert!(ResNet18::<224, 1000>::PARAMS == 11_689_512);
