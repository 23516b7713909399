use soklyn::prelude::*;

network! {
    struct Net: [1, 8, 8] -> [8] {
        Conv2d(8, 3).stride(0),
        GlobalAvgPool,
    }
}

fn main() {}
