//! Networks for the tests to use from another crate. This one renames its dependency, and imports no prelude.

use renamed::layers::{Dense, Dropout, Relu, Tanh};

renamed::network! {
    /// A network with nothing to choose.
    pub struct Encoder: [6] -> [4] { fc: Dense(4), Tanh }

    /// A generic network.
    pub struct Wide<const H: usize>: [4] -> [4] { Dense(H), Relu, Dense(4) }

    /// A network with arguments.
    pub struct Head(width: usize = 8, p: f32 = 0.1): [4] -> [2] { Dense(width), Dropout(p), Dense(2) }

    /// A generic block with an argument.
    pub block Stack<const DEPTH: usize>(width: usize) { repeat DEPTH { Dense(width) } }
}
