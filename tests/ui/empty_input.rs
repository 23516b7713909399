use soklyn::prelude::*;

network! {
    struct Net: [3, 0] -> [10] {
        Flatten,
        Dense(10),
    }
}

fn main() {}
