use soklyn::prelude::*;

network! {
    struct Net: [16] u32 -> [16, 90] {
        wte: Embedding(100, 8),
        head: Dense(90).tied("wte"),
    }
}

fn main() {}
