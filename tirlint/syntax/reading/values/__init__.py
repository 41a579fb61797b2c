"""Expressions, in every dialect. `expressions.Expressions` is the way in."""
