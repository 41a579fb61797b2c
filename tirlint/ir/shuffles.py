"""The operands of a warp shuffle as CUDA, a TileLang dump or TileLang's source orders them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from tirlint import ir
from tirlint.ir import Expr, build
from tirlint.ir.intrinsics import WARP_SIZE

FULL_MASK = build.const(2**WARP_SIZE - 1, ir.DType("uint", 32))

_NAME = re.compile(r"(?:cuda\.__|__)?shfl(_down|_up|_xor|)(_sync)?")


class WarpShuffle(NamedTuple):
    direction: str  # `_down`, `_up`, `_xor`, or empty to name the source lane.
    value: Expr
    operand: Expr
    width: Expr
    mask: Expr


def decoded(name: str, args: Sequence[Expr], keywords: Sequence[str]) -> WarpShuffle | None:
    if not (named := _NAME.fullmatch(name)) or not args:
        return None
    order = ["value", "operand", "width", "mask"]
    # `T.shfl_sync` takes the mask last, and prints it first.
    starts_with_mask = type(args[0]) is ir.Const or (args[0].dtype, len(args)) == (
        FULL_MASK.dtype,
        4,
    )
    if named[2] and (name != "shfl_sync" or starts_with_mask):
        order.insert(0, order.pop())
    by_name = ["operand" if word in ("delta", "srcLane") else word for word in keywords]
    roles = [*order[: len(args) - len(keywords)], *by_name]
    if len(set(roles)) != len(args) or not {"value", "operand"} <= set(roles) <= set(order):
        return None
    given = dict(zip(roles, args, strict=True))
    width, mask = given.get("width", build.const(WARP_SIZE)), given.get("mask", FULL_MASK)
    return WarpShuffle(named[1], given["value"], given["operand"], width, mask)
