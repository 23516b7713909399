use soklyn::prelude::*;

network! {
    struct Net: [784] -> [10] {
        Dense(10).bais(false),
    }
}

fn main() {}
