"""The one tree that every dialect is read into.

Nodes are immutable and compare by identity; `trees.same` compares structure. A tree that was
read shares no node but its variables. Readers make conversions explicit, so the operands of an
operator have one type, and a stored value has its buffer's element type.

A node's `span` is where it came from. A copy made with `dataclasses.replace` keeps the span,
which is how a fix keeps the spelling and comments of all that it did not change. New nodes, and
variables, have none.
"""

from __future__ import annotations

from dataclasses import field
from enum import Enum, StrEnum
from typing import TypeAlias

from tirlint.ir.dtypes import HANDLE, DType
from tirlint.records import entity
from tirlint.source import Span

__all__ = [
    "COMPARISONS", "DIVMODS", "MIRRORED", "QUOTIENTS", "REMAINDERS", "SIGNS", "Ambiguity", "Assert",
    "Axis", "AxisKind", "Binary", "Block", "Body", "Broadcast", "Buffer", "Call", "Cast", "Const",
    "Declare", "Division", "Evaluate", "Expr", "For", "Function", "If", "Interval", "Jump",
    "Keywords", "Let", "LetIn", "Load", "LoopKind", "Node", "Not", "Op", "Origin", "Pointer",
    "Ramp", "Region", "Scope", "Select", "Shuffle", "Stmt", "Store", "Text", "Unread", "Var",
    "While",
]  # fmt: skip


@entity
class Node:
    span: Span | None = field(default=None, kw_only=True, repr=False)


Keywords: TypeAlias = tuple[tuple[str, str], ...]
"""Names, each with its value as TVMScript source."""


# Storage


class Origin(Enum):
    PARAMETER = "parameter"
    ALLOCATED = "allocated"
    EXTERNAL = "external"  # Used but never declared, or made from a pointer of unknown source.
    VIEW = "view"  # Another name for (part of) `base`.


@entity
class Buffer:
    """A name for memory.

    An access gives one index per dimension or, whatever the shape, one flat index. It reaches
    element `offset + sum(index * stride)` of the storage, counted in this buffer's `dtype`.
    A view that no statement declares, such as a primfn's data pointer, is still a buffer.
    """

    name: str
    dtype: DType
    shape: tuple[Expr, ...] | None  # None where the text prints none.
    origin: Origin
    scope: str = "global"
    base: Buffer | None = None  # For a view: the buffer that owns the memory, never a view.
    strides: tuple[Expr, ...] | None = None  # None is compact and row-major.
    offset: Expr | None = None
    typed: bool = True  # False if `dtype` was inferred or assumed.
    scalar: bool = False  # A mutable scalar: shape (), and printed with no subscript.
    open_ended: bool = False  # Declared over a raw pointer, so the memory may go on past it.
    opaque_layout: bool = False  # Indices do not map to memory as described above.
    alignment: Keywords = ()  # `align`, `offset_factor` and `skew`, which no index depends on.

    @property
    def storage(self) -> Buffer:
        return self.base or self

    @property
    def skew(self) -> int | None:
        """For an opaque view, how many bytes past a multiple of 16 it starts, if that is known."""
        stated = dict(self.alignment).get("skew")
        return None if stated is None else int(stated)

    @property
    def is_compact(self) -> bool:
        """Whether it is row-major and starts where its memory does."""
        return self.strides is None and self.offset is None


# Expressions


class Op(StrEnum):
    ADD = "add"
    SUB = "sub"
    MUL = "mul"
    DIV = "div"  # Of floats.
    FLOORDIV = "floordiv"
    FLOORMOD = "floormod"
    TRUNCDIV = "truncdiv"
    TRUNCMOD = "truncmod"
    EUCLIDDIV = "eucliddiv"  # Halide's: the remainder is never negative, and x / 0 is 0.
    EUCLIDMOD = "euclidmod"
    MIN = "min"
    MAX = "max"
    LT = "lt"
    LE = "le"
    GT = "gt"
    GE = "ge"
    EQ = "eq"
    NE = "ne"
    AND = "and"
    OR = "or"
    BITAND = "bitand"
    BITOR = "bitor"
    BITXOR = "bitxor"
    SHL = "shl"
    SHR = "shr"


QUOTIENTS = frozenset({Op.FLOORDIV, Op.TRUNCDIV, Op.EUCLIDDIV})
REMAINDERS = frozenset({Op.FLOORMOD, Op.TRUNCMOD, Op.EUCLIDMOD})
DIVMODS = QUOTIENTS | REMAINDERS
SIGNS = {
    Op.ADD: "+", Op.SUB: "-", Op.MUL: "*",
    Op.LT: "<", Op.LE: "<=", Op.GT: ">", Op.GE: ">=", Op.EQ: "==", Op.NE: "!=",
    Op.BITAND: "&", Op.BITOR: "|", Op.BITXOR: "^", Op.SHL: "<<", Op.SHR: ">>",
}  # fmt: skip
"""The operators that Python and C spell alike."""

COMPARISONS = frozenset({Op.LT, Op.LE, Op.GT, Op.GE, Op.EQ, Op.NE})
MIRRORED = {Op.LT: Op.GT, Op.LE: Op.GE, Op.GT: Op.LT, Op.GE: Op.LE, Op.EQ: Op.EQ}
"""The comparisons that hold over one interval, each as it reads with its operands swapped."""


@entity
class Var(Node):
    """An immutable scalar or vector. One that nothing binds is a symbol."""

    name: str
    dtype: DType


@entity
class Const(Node):
    value: int | float
    dtype: DType
    exact: bool = True  # False for a float printed too short to tell a tiny value from zero.


@entity
class Binary(Node):
    op: Op
    left: Expr
    right: Expr
    dtype: DType


@entity
class Not(Node):
    value: Expr
    dtype: DType


@entity
class Cast(Node):
    value: Expr
    dtype: DType


@entity
class Select(Node):
    """`if_then_else` when lazy. Otherwise both arms may be evaluated."""

    condition: Expr
    then: Expr
    otherwise: Expr
    dtype: DType
    lazy: bool = True


@entity
class Load(Node):
    """A vector index makes this a vector load: `dtype` has the index's lanes times the buffer's."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    dtype: DType
    mask: Expr | None = None


@entity
class Ramp(Node):
    """`base + lane * stride` for each lane of `dtype`. The slice `P[b:b + 4]` reads as one."""

    base: Expr
    stride: Expr
    dtype: DType


@entity
class Broadcast(Node):
    value: Expr
    dtype: DType


@entity
class Shuffle(Node):
    """The chosen lanes of the concatenated vectors."""

    vectors: tuple[Expr, ...]
    lanes: tuple[int, ...]
    dtype: DType


@entity
class LetIn(Node):
    var: Var
    value: Expr
    body: Expr
    dtype: DType


@entity
class Call(Node):
    """`name` has no prefix and one spelling in all dialects: `exp`, `likely`, `tvm_storage_sync`.

    An argument that only states the result's type is left out. Keyword arguments come last, and
    `keywords` holds their names.
    """

    name: str
    args: tuple[Expr, ...]
    dtype: DType
    keywords: tuple[str, ...] = ()


@entity
class Pointer(Node):
    """A buffer or its `data` used as a value, which hands all of its storage to the user."""

    buffer: Buffer
    dtype: DType = HANDLE


@entity
class Text(Node):
    """A string literal or, if `verbatim`, source that has no value here (a target, a lambda)."""

    value: str
    verbatim: bool = False
    dtype: DType = HANDLE


Expr: TypeAlias = (
    Var | Const | Binary | Not | Cast | Select | Load | Ramp | Broadcast | Shuffle | LetIn | Call
    | Pointer | Text
)  # fmt: skip


# Statements


class LoopKind(StrEnum):
    SERIAL = "serial"
    PARALLEL = "parallel"
    VECTORIZED = "vectorized"
    UNROLLED = "unrolled"
    THREAD = "thread"


@entity
class For(Node):
    """`var` runs from `start` up to, but not including, `stop`.

    `T.grid` reads as nested loops. A thread launch is a loop over the statements that it covers;
    nested loops with one `thread` tag are the same hardware thread.
    """

    var: Var
    start: Expr
    stop: Expr
    body: Body
    kind: LoopKind = LoopKind.SERIAL
    thread: str = ""  # `blockIdx.x`, `threadIdx.y`, `vthread.x`; empty if the text lost it.
    launched: bool = False  # A lowered launch, rather than block form's `T.thread_binding`.
    step: Expr | None = None  # A loop over threads has none.
    annotations: str = ""  # Source text.


@entity
class While(Node):
    condition: Expr
    body: Body


@entity
class If(Node):
    condition: Expr
    then: Body
    otherwise: Body = ()


@entity
class Store(Node):
    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr
    mask: Expr | None = None


@entity
class Let(Node):
    """Binds `var` for the rest of the body. So does a mutable scalar that is never reassigned."""

    var: Var
    value: Expr


@entity
class Declare(Node):
    """Allocates a buffer, or names a view, for the rest of the body."""

    buffer: Buffer
    pointer: Expr | None = None  # The `data=` expression of a buffer whose memory is unknown.
    contents: tuple[Const, ...] | None = None  # Of a constant array; () if they are not printed.
    condition: Expr | None = None  # Where it is false, the buffer is not used.


class AxisKind(StrEnum):
    SPATIAL = "spatial"
    REDUCE = "reduce"
    SCAN = "scan"
    OPAQUE = "opaque"


@entity
class Axis(Node):
    """Binds `var` to `value`. The range is a claim that nothing enforces."""

    var: Var
    kind: AxisKind
    start: Expr
    stop: Expr
    value: Expr


@entity
class Interval(Node):
    start: Expr
    stop: Expr | None = None  # None for a single index.


@entity
class Region(Node):
    """An entry of `T.reads` or `T.writes`: a declaration, not an access."""

    buffer: Buffer
    intervals: tuple[Interval, ...]


@entity
class Block(Node):
    """`where` guards it all. `init` runs before `body` when each reduce axis is at its start."""

    name: str
    axes: tuple[Axis, ...]
    body: Body
    where: Expr | None = None
    init: Body | None = None
    reads: tuple[Region, ...] | None = None  # None if the text leaves them to be inferred.
    writes: tuple[Region, ...] | None = None
    attributes: str = ""  # Source text.


@entity
class Scope(Node):
    """A labelled group that changes nothing: `produce P`, `consume P`, an attr, bare braces.

    One of kind `operation` holds what the call that it is labelled with does.
    """

    kind: str
    label: str
    body: Body
    operands: tuple[Expr, ...] = ()  # What an attr mentions. They are not evaluated.


@entity
class Evaluate(Node):
    """An expression run for its effect. A hint, such as `prefetch` or `free`, is a call."""

    value: Expr


@entity
class Assert(Node):
    condition: Expr
    message: str = ""  # Source text.


@entity
class Jump(Node):
    kind: str  # return, break or continue
    value: Expr | None = None


@entity
class Unread(Node):
    """An elision, or a statement that was not understood. It may do anything."""

    text: str
    reason: str


Stmt: TypeAlias = (
    For | While | If | Store | Let | Declare | Block | Scope | Evaluate | Assert | Jump | Unread
)
Body: TypeAlias = tuple[Stmt, ...]


class Division(Enum):
    """The integer division that a dialect can print."""

    FLOOR = (Op.FLOORDIV, Op.FLOORMOD)
    TRUNCATING = (Op.TRUNCDIV, Op.TRUNCMOD)  # TVM 0.5 and older: defined only from zero up.
    EUCLIDEAN = (Op.EUCLIDDIV, Op.EUCLIDMOD)


@entity
class Ambiguity:
    """A use of `name` while two bindings of it are live. It was read as the innermost."""

    name: str
    use: Span
    bindings: tuple[Span, ...]


@entity
class Function(Node):
    """A `prim_func`, or a fragment. A handle that is matched to a buffer reads as that buffer."""

    name: str
    params: tuple[Buffer | Var, ...]
    body: Body
    division: Division = Division.FLOOR
    fragment: bool = False  # It has no header, so anything may come before and after it.
    noalias: bool | None = None  # None where the dialect does not say.
    target: str = ""  # Source text of the `target` attribute.
    # All but `noalias`. An empty key holds a whole table that Python supplies, and an empty value
    # is one that the text does not give.
    attributes: Keywords = ()
    options: Keywords = ()  # Of its decorator, such as `private`.
    returns: str = ""  # Source text of the result's type.
    verbatim: tuple[str, ...] = ()  # Source that says more than the tree does, such as `T.Kernel`.
    captured: tuple[str, ...] = ()  # The symbols whose values the Python around it supplies.
    tilelang: bool = False  # TileLang has yet to guard its global accesses and place its barriers.
    defaults: tuple[tuple[str, int], ...] = ()  # Python's numbers that were put in, by name.
    ambiguities: tuple[Ambiguity, ...] = ()
    assumptions: tuple[str, ...] = ()  # What the reader had to assume, as sentences for the user.
