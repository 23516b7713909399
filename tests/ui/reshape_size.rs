use soklyn::prelude::*;

network! {
    struct Net: [784] -> [1, 28, 27] {
        Reshape([1, 28, 27]),
    }
}

fn main() {}
