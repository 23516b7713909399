use soklyn::prelude::*;

network! {
    struct Net: [65536] -> [65536] {
        Dense(65536),
    }
}

fn main() {}
