"""What every back end takes and gives: named arrays, bound to a function, and an outcome."""

from __future__ import annotations

import io
import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tirlint import ir
from tirlint.analysis.extents import inferred_shapes
from tirlint.analysis.signature import Signature, signature
from tirlint.backends.preparation import prepared
from tirlint.errors import TirlintError
from tirlint.ir import build, trees
from tirlint.ir.evaluate import evaluate
from tirlint.source import Span

Array: TypeAlias = NDArray[Any]
Number: TypeAlias = int | float

MAX_BUFFER_BYTES = 4 * 1024**3


class FaultKind(StrEnum):
    OUT_OF_BOUNDS = "out-of-bounds"
    UNINITIALIZED = "uninitialized-read"
    OVERFLOW = "index-overflow"
    DIVISION_BY_ZERO = "division-by-zero"
    RACE = "race"
    DIVERGENT_BARRIER = "divergent-barrier"
    MISALIGNED = "misaligned-address"
    ASSERTION = "assertion"
    CRASH = "crash"
    TIMEOUT = "timeout"


@dataclass(frozen=True, slots=True)
class Fault:
    kind: FaultKind
    message: str
    span: Span | None = None  # In the text that the function was read from.


@dataclass(frozen=True, slots=True)
class Outcome:
    """`outputs` holds every buffer of the signature, by name, unless the kernel faulted."""

    runner: str
    outputs: Mapping[str, Array] = field(default_factory=dict)
    fault: Fault | None = None
    # If the runner can tell: the flat indexes of a result that nothing wrote, which hold zeros.
    unwritten: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Inputs:
    """First contents and symbol values, by printed name."""

    arrays: Mapping[str, Array] = field(default_factory=dict)
    symbols: Mapping[str, Number] = field(default_factory=dict)

    @property
    def types(self) -> dict[str, ir.DType]:
        """What `syntax.read` needs for the buffers that are printed with no type."""
        named = {name: ir.dtype_named(array.dtype.name) for name, array in self.arrays.items()}
        return {name: dtype for name, dtype in named.items() if dtype}


@dataclass(frozen=True, slots=True)
class Binding:
    """A function with a value for all that it takes. Runners copy `arrays`, never change them."""

    function: ir.Function
    signature: Signature
    arrays: Mapping[ir.Buffer, Array]  # C-contiguous, of `numpy_type`; lanes are a last axis.
    symbols: Mapping[ir.Var, Number]
    given: frozenset[ir.Buffer]  # The others start as zeros.
    assumptions: tuple[str, ...]
    aliases: Mapping[str, str] = field(default_factory=dict)  # What the inputs call a buffer.

    def shape(self, buffer: ir.Buffer) -> tuple[int, ...]:
        """The shape of a buffer of the signature, in its own elements."""
        shape = self.arrays[buffer].shape
        return shape[:-1] if buffer.dtype.lanes > 1 else shape


def load_inputs(path: Path) -> Inputs:
    """Read the `in:NAME` and `var:NAME` entries of an `.npz` file."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            entries = {key: np.asarray(archive[key]) for key in archive if key[:4] != "out:"}
    except Exception as error:  # zipfile, its codecs and NumPy raise many unrelated types.
        cause = str(error) or type(error).__name__
        raise TirlintError(f"{path}: cannot read it as an .npz archive: {cause}") from error
    arrays, symbols = {}, {}
    for key, array in entries.items():
        kind, _, name = key.partition(":")
        if kind == "in":
            arrays[name] = array
        elif kind == "var" and array.size == 1 and array.dtype.kind in "biuf":
            symbols[name] = array.item()
        else:
            raise TirlintError(f"{path}: `{key}` is neither `in:BUFFER` nor one number `var:NAME`")
    return Inputs(arrays, symbols)


def outputs_archive(outputs: Mapping[str, Array]) -> bytes:
    """The content of an `.npz` file with an `out:NAME` entry for each."""
    entries: dict[str, Any] = {f"out:{name}": array for name, array in outputs.items()}
    np.savez(archive := io.BytesIO(), **entries)
    return archive.getvalue()


def numpy_type(dtype: ir.DType) -> np.dtype[Any]:
    """How one lane is held: an odd width in the next whole one, and bfloat16 as its bits."""
    if dtype.is_integer and dtype.bits <= 64:
        return np.dtype(f"{dtype.kind}{max(8, 1 << (dtype.bits - 1).bit_length())}")
    if dtype.kind == "bool" or (dtype.kind == "float" and dtype.bits in (16, 32, 64)):
        return np.dtype(str(dtype.element))
    if dtype.element == ir.TF32:
        return np.dtype("float32")
    if (dtype.kind, dtype.bits) == ("bfloat", 16):
        return np.dtype("uint16")
    raise TirlintError(f"cannot run a kernel that holds {dtype.element} values")


def as_numbers(array: Array, dtype: ir.DType) -> Array:
    """The array's values in a type that NumPy can compare."""
    if dtype.kind == "bfloat":
        return np.asarray(array.astype("uint32") << 16).view("float32")
    return array


def bind(function: ir.Function, inputs: Inputs, *, partial: bool = False) -> Binding:
    """Match inputs to a function. Symbols that are not given are solved from the arrays' shapes.

    A buffer that is not given starts as zeros. Unless `partial`, that is an error for one that is
    only read. So `bind(function, Inputs(symbols=...), partial=True)` tells what a function takes.
    """
    function = prepared(function)
    takes = signature(function)
    aliases = _aliases(takes, inputs)
    keys = {buffer: aliases.get(buffer.name, buffer.name) for buffer in takes.buffers}
    given = {buffer: inputs.arrays[key] for buffer, key in keys.items() if key in inputs.arrays}
    if not partial:
        for buffer in takes.buffers:
            if buffer in takes.read and buffer not in takes.written and buffer not in given:
                raise TirlintError(f"the inputs have no `in:{buffer.name}`, which the kernel reads")
    symbols = _solve(takes, given, inputs.symbols)
    unsized = [b for b in takes.buffers if b.shape is None and b not in given]
    sizes = {var: int(value) for var, value in symbols.items() if var.dtype.is_integer}
    inferred = inferred_shapes(function, unsized, sizes) if unsized else {}
    arrays, assumptions = {}, []
    for buffer in takes.buffers:
        shape = inferred.get(buffer) or _storage_shape(buffer, symbols)
        if buffer in given:
            arrays[buffer] = _fitted(buffer, given[buffer], shape)
            continue
        assert shape is not None
        arrays[buffer] = _zeros(buffer, shape)
        if buffer in inferred or not buffer.typed:
            assumptions.append(f"`{buffer.name}` is taken to be {buffer.dtype}{list(shape)}")
    return Binding(function, takes, arrays, symbols, frozenset(given), tuple(assumptions), aliases)


def _aliases(takes: Signature, inputs: Inputs) -> dict[str, str]:
    """A device kernel's pointer `A` is printed with a buffer `A_1`, which answers to both."""
    spare = inputs.arrays.keys() - {buffer.name for buffer in takes.buffers}
    stems = {
        b.name: re.sub(r"_\d+$", "", b.name) for b in takes.buffers if b.name not in inputs.arrays
    }
    counts = Counter(stems.values())
    return {name: stem for name, stem in stems.items() if stem in spare and counts[stem] == 1}


def _solve(
    takes: Signature, given: Mapping[ir.Buffer, Array], named: Mapping[str, Number]
) -> dict[ir.Var, Number]:
    symbols = {var: _held(var, named[var.name]) for var in takes.symbols if var.name in named}
    equations: list[tuple[ir.Expr, int]] = []
    for buffer, array in given.items():
        shape = array.shape[:-1] if buffer.dtype.lanes > 1 else array.shape
        if buffer.shape is not None and len(buffer.shape) == len(shape):
            equations += zip(buffer.shape, shape, strict=True)
        elif buffer.shape is not None:
            equations.append((build.product(buffer.shape), array.size // buffer.dtype.lanes))

    def settle() -> bool:
        before = len(symbols)
        for expr, value in sorted(equations, key=lambda pair: type(pair[0]) is not ir.Var):
            unknown = [var for var in trees.variables(expr) if var not in symbols]
            if len(unknown) == 1 and (root := _root(expr, unknown[0], value, symbols)) is not None:
                symbols[unknown[0]] = root
        return len(symbols) > before

    while settle():
        pass
    for buffer in takes.buffers:  # Arrays are compact, whatever layout the function would accept.
        compact = [*zip(buffer.strides or (), build.row_major(buffer.shape or ()), strict=False)]
        for expr, usual in [*compact, (buffer.offset, build.const(0))]:
            if type(expr) is ir.Var and (value := evaluate(usual, symbols)) is not None:
                symbols.setdefault(expr, value)
    if missing := [var.name for var in takes.symbols if var not in symbols]:
        raise TirlintError(
            f"no value for `{'`, `'.join(missing)}`: "
            f"give `--size {missing[0]}=N`, or `var:{missing[0]}` in the inputs"
        )
    return {var: symbols[var] for var in takes.symbols}


def _root(expr: ir.Expr, var: ir.Var, value: int, known: Mapping[ir.Var, Number]) -> int | None:
    """The `var` that gives `expr` this value, if `expr` is linear in it."""
    at_0, at_1 = (evaluate(expr, {**known, var: guess}) for guess in (0, 1))
    if at_0 is None or at_1 is None or at_0 == at_1:
        return None
    root = (value - at_0) // (at_1 - at_0)
    return root if evaluate(expr, {**known, var: root}) == value else None


def _held(var: ir.Var, value: Number) -> Number:
    if var.dtype.is_float:
        return float(value)
    if not var.dtype.holds(value) or value != int(value):
        raise TirlintError(f"`{var.name}` is {var.dtype}, which cannot hold {value}")
    return int(value)


def _storage_shape(buffer: ir.Buffer, symbols: Mapping[ir.Var, Number]) -> tuple[int, ...] | None:
    """The declared shape or, if strides or an offset leave gaps, one axis that spans them."""
    if buffer.shape is None:
        return None

    def size(expr: ir.Expr | None) -> int:
        value = None if expr is None else evaluate(expr, symbols)
        if value is None:
            raise TirlintError(f"the size of `{buffer.name}` is not known before the kernel runs")
        return value

    shape = tuple(max(0, size(extent)) for extent in buffer.shape)
    if 0 in shape or buffer.is_compact:
        return shape
    last = [build.sub(extent, 1) for extent in buffer.shape]
    span = size(build.flat_index(buffer, last)) + 1
    return shape if span == math.prod(shape) else (span,)


def _with_lanes(buffer: ir.Buffer, shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape, buffer.dtype.lanes) if buffer.dtype.lanes > 1 else shape


def _zeros(buffer: ir.Buffer, shape: tuple[int, ...]) -> Array:
    if (size := math.prod(shape) * buffer.dtype.bytes) > MAX_BUFFER_BYTES:
        raise TirlintError(
            f"`{buffer.name}` would take {size:,} bytes, and the limit is {MAX_BUFFER_BYTES:,}"
        )
    return np.zeros(_with_lanes(buffer, shape), numpy_type(buffer.dtype))


def _fitted(buffer: ir.Buffer, array: Array, shape: tuple[int, ...] | None) -> Array:
    wanted = numpy_type(buffer.dtype)
    if buffer.dtype.kind == "bfloat" and array.dtype == np.dtype("V2"):  # Saved from ml_dtypes.
        array = array.view(wanted)
    if array.dtype != wanted:
        raise TirlintError(f"`in:{buffer.name}` is {array.dtype}, but the kernel takes {wanted}")
    array = np.asarray(array, order="C")
    if shape is None:
        return array
    shape = _with_lanes(buffer, shape)
    if array.size == math.prod(shape):
        return array.reshape(shape)
    if array.size > math.prod(shape) and buffer.strides is not None:  # The last row's padding.
        return array
    raise TirlintError(
        f"`in:{buffer.name}` has shape {list(array.shape)}, but the kernel takes {list(shape)}"
    )
