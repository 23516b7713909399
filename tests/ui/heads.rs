use soklyn::prelude::*;

network! {
    struct Net: [16, 30] -> [16, 30] {
        block: TransformerBlock(4),
    }
}

fn main() {}
