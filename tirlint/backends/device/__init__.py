"""Device intrinsics up to sm_80, as the interpreter runs them."""
