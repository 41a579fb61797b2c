"""Equal values: which work computes what is already there, and which values data can take."""
