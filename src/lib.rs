//! Statically shaped neural networks.
