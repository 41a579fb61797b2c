"""Threads together: what a warp touches, and what barriers separate."""
