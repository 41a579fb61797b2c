"""The statements of C-like text, primfn and Halide."""
