use soklyn::prelude::*;

network! {
    struct Net: [6, 8, 8] -> [6] {
        GroupNorm(4),
        GlobalAvgPool,
    }
}

fn main() {}
