"""How much work an analysis may do, and whether one has run out."""

from __future__ import annotations


class Budget:
    """The running limit, and how often an analysis has run into one."""

    limit = 0  # Of the innermost `attempt`; 0 outside any.
    exhaustions = 0
