use soklyn::prelude::*;

network! {
    struct Net: [6, 8, 8] -> [8] {
        Conv2d(8, 3).groups(4),
        GlobalAvgPool,
    }
}

fn main() {}
