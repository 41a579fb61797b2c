"""The conditions that a kernel tests, and what they keep from being vectorized."""
