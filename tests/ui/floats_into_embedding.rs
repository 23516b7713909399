use soklyn::prelude::*;

network! {
    struct Net: [16] -> [16, 8] {
        Embedding(100, 8),
    }
}

fn main() {}
