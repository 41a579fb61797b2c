"""The regression gate: measure functions, store the measures, and compare two sets of them."""
