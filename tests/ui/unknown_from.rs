use soklyn::prelude::*;

network! {
    struct Net: [8] -> [1] {
        Dense(8),
        as hidden,
        from hiden,
        Dense(1),
    }
}

fn main() {}
