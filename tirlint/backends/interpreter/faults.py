"""How a run ends early, and the value of a cell that nothing has written."""

from __future__ import annotations

from typing import Any, NoReturn

from tirlint import ir
from tirlint.backends.execution import Fault, FaultKind


class Faulted(Exception):
    def __init__(self, kind: FaultKind, message: str, node: ir.Node) -> None:
        super().__init__(message)
        self.fault = Fault(kind, message, node.span)


class Returned(Exception):
    """A `return`, which may have to leave several generated functions."""


def stop(kind: FaultKind, message: str, node: ir.Node, *values: object) -> NoReturn:
    raise Faulted(kind, message.format(*values), node)


def element(access: ir.Load | ir.Store, indices: tuple[int, ...]) -> str:
    buffer = access.buffer
    return f"`{buffer.name}`" if buffer.scalar else f"`{buffer.name}{list(indices)}`"


class Undefined:
    """What a read of an unwritten cell gives.

    TVM's own code copies such values and computes with them, in padding and in idle threads. So
    they spread through arithmetic, and fault only when they reach an index, a guard or a result.
    """

    __slots__ = ("indices", "source")

    def __init__(self, source: ir.Load | ir.Call, *indices: int) -> None:
        self.source = source
        self.indices = indices

    def fault(self, consequence: str) -> Faulted:
        if isinstance(self.source, ir.Load):
            cause = f"{element(self.source, self.indices)} is read before it is written"
        else:
            cause = f"lane {self.indices[0]} takes no part in this shuffle but is read"
        return Faulted(FaultKind.UNINITIALIZED, f"{cause}, and {consequence}", self.source)

    def __bool__(self) -> bool:
        raise self.fault("a branch or an index depends on it")

    def __index__(self) -> int:
        raise self.fault("an index or an extent depends on it")

    def _spread(self, other: object) -> Any:
        return self

    __hash__ = __index__
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _spread
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _spread
    __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = _spread
    __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _spread
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _spread
