"""Rewrites: each proposes a change to the tree, with the claims that make it legal."""
