//! The graph, compiler and devices of Soklyn.
