use soklyn::prelude::*;

network! {
    struct Net: [784] -> [8] {
        Conv2d(8, 3),
        GlobalAvgPool,
    }
}

fn main() {}
