use soklyn::prelude::*;

network! {
    struct Net: [784] -> [10] {
        hidden: Dense(0),
        Relu,
        Dense(10),
    }
}

fn main() {}
