use soklyn::prelude::*;

network! {
    struct Net: [8] -> [8] {
        Dense(8).l2(-1e-4),
    }
}

fn main() {}
