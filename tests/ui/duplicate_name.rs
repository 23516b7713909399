use soklyn::prelude::*;

network! {
    struct Net: [784] -> [10] {
        fc: Dense(64),
        Relu,
        fc: Dense(10),
    }
}

fn main() {}
