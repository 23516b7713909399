use soklyn::prelude::*;

network! {
    struct Encoder: [64] -> [4] {
        Dense(4),
    }
    struct Net: [16] -> [4] {
        Dense(32),
        encoder: Encoder,
    }
}

fn main() {}
