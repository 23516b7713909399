use soklyn::prelude::*;

network! {
    struct Encoder: [64] -> [4] {
        Dense(5),
    }
    struct Net: [64] -> [4] {
        encoder: Encoder,
    }
}

fn main() {}
