"""Running the same iterations in another order."""
