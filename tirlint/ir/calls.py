"""What the calls that tirlint knows can do. Any other call may do anything to what it reaches."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Final

from tirlint.ir.nodes import Call, Evaluate, Node, Text
from tirlint.ir.trees import find

MATH = frozenset({
    "abs", "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "ceil", "copysign", "cos",
    "cosh", "erf", "exp", "exp10", "exp2", "fabs", "floor", "fma", "fmod", "hypot", "isfinite",
    "isinf", "isnan", "ldexp", "log", "log10", "log1p", "log2", "nearbyint", "nextafter", "pow",
    "round", "rsqrt", "sigmoid", "sin", "sinh", "sqrt", "tan", "tanh", "trunc", "round_away",
})  # fmt: skip
"""`round` takes a tie to the even number. `round_away` is what TVM called `round` up to 0.23."""

_BINARY_MATH = ("atan2", "copysign", "fmod", "hypot", "ldexp", "nextafter", "pow")
MATH_ARITY = {**dict.fromkeys(MATH, 1), **dict.fromkeys(_BINARY_MATH, 2), "fma": 3}

PURE = MATH | {
    "bitwise_not", "call_llvm_pure_intrin", "clz", "isnullptr", "likely", "popcount",
    "q_multiply_shift", "q_multiply_shift_per_axis", "reinterpret", "type_annotation",
    "vector_reduce_add",
}  # fmt: skip
"""The result depends on the arguments' values alone."""

VECTORIZABLE = frozenset({
    "abs", "bitwise_not", "call_llvm_pure_intrin", "ceil", "cos", "cosh", "erf", "exp", "exp10",
    "exp2", "fabs", "floor", "fma", "likely", "log", "log10", "log1p", "log2", "popcount", "pow",
    "q_multiply_shift", "reinterpret", "round", "rsqrt", "sigmoid", "sin", "sinh", "sqrt", "tan",
    "tanh", "trunc",
})  # fmt: skip
"""Any other call on a lane's value makes TVM run the statement lane by lane."""

HINTS = frozenset({"assume", "free", "hint", "prefetch", "reuse"})
"""No effect on what is computed."""

BARRIERS = frozenset({"tvm_storage_sync"})

WARP = frozenset({
    "tvm_warp_activemask", "tvm_warp_shuffle", "tvm_warp_shuffle_down", "tvm_warp_shuffle_up",
    "tvm_warp_shuffle_xor",
})  # fmt: skip
"""They touch no memory, but the threads of a warp must reach them together."""

VALUE: Final = "<value>"
"""Some value made from the arguments, or from the thread's own state."""

EXCHANGE: Final = "<exchange>"
"""A value made from the arguments of a warp's threads, which reach it together."""

ORDERING: Final = "<ordering>"
"""It may order the accesses of any threads, but is not sure to be a barrier for them all.

If it stands for a wait or a signal, the intrinsic's name comes first, as it does in a `hint`.
"""

PRODUCT: Final = "<product>"
"""`(sums, *factors, n)`: one instruction adds `n` products to each lane of `sums`."""

MODELS = frozenset({VALUE, EXCHANGE, ORDERING, PRODUCT})
"""What is left of a device intrinsic once its accesses are spelled out. No text can name them."""

KNOWN = PURE | HINTS | BARRIERS | WARP | MODELS

OPERANDS = frozenset({
    "access_ptr", "address_of", "attribute", "handle_add_byte_offset", "ptr_byte_offset", "region",
    "tvm_access_ptr",
})  # fmt: skip
"""They do nothing themselves, but hand memory to whatever takes their value."""

OF_A_CAPTURED_TYPE = frozenset({"cast", "infinity", "max_value", "min_value"})
"""They are calls only where Python supplies the type, and they have no effect."""

_BY_NAME = ("call_", "tvm_call_")
_HEAD = re.compile(r"(?:T\.)?([\w.]+)\(")


def callee(call: Call) -> str:
    """What a user knows it by: `call_extern("f", ..)` is a call of `f`."""
    first = call.args[0] if call.args else None
    if isinstance(first, Text) and call.name.startswith(_BY_NAME) and not first.verbatim:
        return first.value
    if isinstance(first, Text) and call.name == "opaque" and (head := _HEAD.match(first.value)):
        return head[1]
    return call.name


def acting(*roots: Node) -> Iterator[Call]:
    """The calls that may do more than give a value, and so cannot be skipped."""
    return (call for call in find(Call, *roots) if call.name not in PURE)


def may_act(*roots: Node) -> bool:
    return any(acting(*roots))


def is_barrier(node: Node) -> bool:
    call = node.value if isinstance(node, Evaluate) else node
    return isinstance(call, Call) and call.name in BARRIERS
