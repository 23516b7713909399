//! The network! macro of Soklyn.
