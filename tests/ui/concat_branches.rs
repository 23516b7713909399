use soklyn::prelude::*;

network! {
    struct Net: [4, 8, 8] -> [8] {
        as skip,
        MaxPool2d(2),
        Concat(skip),
        GlobalAvgPool,
    }
}

fn main() {}
