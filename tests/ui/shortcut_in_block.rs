use soklyn::prelude::*;

network! {
    block Down(out: usize) {
        residual { Conv2d(out, 3).stride(2).padding(1) } shortcut { Conv2d(out, 1) },
    }
    struct Net: [8, 6, 6] -> [16, 3, 3] {
        stage: { Relu, Down(16) },
    }
}

fn main() {}
