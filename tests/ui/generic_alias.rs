use soklyn::prelude::*;

network! {
    struct Mlp<const H: usize>: [784] -> [10] {
        Dense(H / 128),
        Dense(10),
    }
    type Small = Mlp<64>;
}

fn main() {}
