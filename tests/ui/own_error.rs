use soklyn::prelude::*;

#[derive(Clone, Copy)]
struct Halve;

impl Halve {
    const fn trace(self, x: Value) -> Value {
        if x.dim(0) % 2 == 1 {
            return x.fail(Message::new("cannot halve ").number(x.dim(0)).text(" values"));
        }
        x.narrow(0, 0, x.dim(0) / 2)
    }
}

network! {
    struct Net: [7] -> [3] {
        half: Halve,
    }
}

fn main() {}
