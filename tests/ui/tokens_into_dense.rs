use soklyn::prelude::*;

network! {
    struct Net: [8] u32 -> [2] {
        Dense(2),
    }
}

fn main() {}
