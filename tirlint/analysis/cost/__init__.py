"""How much a kernel does: exact counts, and the cost estimate."""
