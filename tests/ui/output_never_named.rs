use soklyn::prelude::*;

network! {
    struct Net: [8] -> (logits: [4], value: [1]) {
        Dense(4),
        as logits,
    }
}

fn main() {}
