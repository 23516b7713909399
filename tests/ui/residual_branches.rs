use soklyn::prelude::*;

network! {
    struct Net: [8, 6, 6] -> [16, 6, 6] {
        residual { Conv2d(16, 3).padding(1) },
    }
}

fn main() {}
