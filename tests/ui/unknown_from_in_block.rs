use soklyn::prelude::*;

network! {
    block Skip(width: usize) {
        Dense(width),
        from input,
    }
    struct Net: [8] -> [1] {
        Skip(3),
    }
}

fn main() {}
