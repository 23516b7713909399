use soklyn::prelude::*;

network! {
    struct Net: [1, 8, 8] -> [16] {
        conv1: Conv2d(8, 5),
        conv2: Conv2d(16, 5).stride(2),
        GlobalAvgPool,
    }
}

fn main() {}
