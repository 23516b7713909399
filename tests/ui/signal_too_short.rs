use soklyn::prelude::*;

network! {
    struct Net: [2, 6] -> [8] {
        Conv1d(8, 7),
        GlobalAvgPool,
    }
}

fn main() {}
