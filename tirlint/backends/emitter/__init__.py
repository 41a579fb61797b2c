"""What the C, NEON and CUDA back ends share: printing a lowered function as C-like source."""
