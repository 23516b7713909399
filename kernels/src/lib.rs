//! The CUDA and OpenCL kernel sources of Soklyn.
