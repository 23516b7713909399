use soklyn::prelude::*;

network! {
    struct Net: [1, 6, 6] -> [8] {
        Conv2d(8, 3).dilation(4).padding(1),
        GlobalAvgPool,
    }
}

fn main() {}
