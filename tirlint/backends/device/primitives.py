"""What is left of a device intrinsic once its accesses are ordinary TIR.

Only the interpreter runs these. No text can spell their names.
"""

from __future__ import annotations

from tirlint import ir
from tirlint.ir import trees

# Kinds of `ir.Scope`. The label is the intrinsic's name.
INTRINSIC = "intrinsic"  # Its vectors are single, aligned accesses.
ASYNCHRONOUS = "asynchronous intrinsic"  # Its store lands at any time up to the `WAIT` for it.
ATOMIC = "atomic intrinsic"  # No other thread runs within it.
FRAGMENT = "fragment intrinsic"  # Which lane holds which element is our own choice.
SCOPES = frozenset({INTRINSIC, ASYNCHRONOUS, ATOMIC, FRAGMENT})

# Calls, with their arguments.
COMMIT = "commit group"
WAIT = "wait group"  # How many of the latest groups may stay in flight.
NAMED_BARRIER = "named barrier"  # Its number, its threads or 0 for all, and whether this one waits.
BLOCK_COUNT = "block count"  # A test. A barrier that gives the number of threads where it holds.
BALLOT = "warp ballot"  # A mask and a test. It gives a bit for each lane where that holds.
CONVERGE = "warp converge"  # A barrier that every lane of the warp must reach.
DEAL_ROWS = "deal rows"  # `ldmatrix`: whether it transposes, and the row that this lane addressed.
PRODUCT = "matrix product"  # `m`, `n`, `k`, whether it saturates, and this lane's `a`, `b` and `c`.
CALLS = frozenset({COMMIT, WAIT, NAMED_BARRIER, BLOCK_COUNT, BALLOT, CONVERGE, DEAL_ROWS, PRODUCT})

# Calls that work lane by lane, and are the interpreter's alone too.
FMAX, FMIN = "max of numbers", "min of numbers"  # They ignore NaN.
APPROXIMATE = frozenset({
    "__cos", "__exp", "__exp10", "__log", "__log10", "__log2", "__sin", "__tan",
})  # fmt: skip
ARITHMETIC = APPROXIMATE | {FMAX, FMIN}


def is_intrinsic(node: ir.Node) -> bool:
    if type(node) is ir.Scope:
        return node.kind in SCOPES
    return type(node) is ir.Call and (node.name in CALLS or node.name in ARITHMETIC)


def first_intrinsic(*roots: ir.Node) -> ir.Node | None:
    return next(filter(is_intrinsic, trees.walk(*roots)), None)
