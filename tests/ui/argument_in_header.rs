use soklyn::prelude::*;

network! {
    struct Net(width: usize = 4): [8] -> [width] {
        Dense(width),
    }
}

fn main() {}
