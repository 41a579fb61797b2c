"""The checking interpreter: the reference for what a function means.

The tree becomes Python source, specialised to the sizes at hand, with a check wherever a fault
is possible.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from tirlint import ir
from tirlint.backends.execution import Array, Binding, Outcome, as_numbers, numpy_type
from tirlint.backends.interpreter.code import literal
from tirlint.backends.interpreter.device import Device
from tirlint.backends.interpreter.faults import Faulted, Returned, Undefined
from tirlint.backends.interpreter.memory import Layout, Storage
from tirlint.backends.lowering.lockstep import with_lanes_in_lockstep
from tirlint.errors import TirlintError
from tirlint.limits import allow_deep_trees

RUNNER = "interpreter"
MAX_ELEMENTS = 2**26


def run(binding: Binding, *, seconds: float = 600, infer_barriers: bool | None = None) -> Outcome:
    """Execute under every check, or raise `TirlintError` if the function cannot be run.

    With `infer_barriers`, a launch that prints no barrier gets those that TVM would add. By default
    block form does, and so does a fragment, which `tvm.lower` prints before they are added.
    """
    compiler, contents = _prepare(binding, seconds, infer_barriers)
    try:
        _execute(compiler)
        outputs = {
            buffer.name: _array(buffer, cells, compiler.cell_type(buffer), binding.arrays[buffer])
            for buffer, cells in contents.items()
        }
    except Faulted as faulted:
        return Outcome(RUNNER, fault=faulted.fault)
    unwritten = {
        buffer.name: _unwritten(contents[buffer], binding.arrays[buffer])
        for buffer in binding.signature.results
    }
    return Outcome(RUNNER, outputs, unwritten=unwritten)


def last_store(
    binding: Binding, buffer: ir.Buffer, element: int, *, infer_barriers: bool | None = None
) -> ir.Store | None:
    """The store that leaves its value in an element of `buffer`'s flat array, in a clean run."""
    compiler, contents = _prepare(binding, math.inf, infer_barriers)
    writers: dict[int, ir.Store] = {}
    traced = replace(compiler.memories[buffer], writers=compiler.code.refer(writers))
    compiler.memories[buffer] = traced
    _execute(compiler)
    return writers.get(element * len(contents[buffer]) // binding.arrays[buffer].size)


def _prepare(
    binding: Binding, seconds: float, infer_barriers: bool | None
) -> tuple[Device, dict[ir.Buffer, list[Any]]]:
    allow_deep_trees()
    if (elements := sum(array.size for array in binding.arrays.values())) > MAX_ELEMENTS:
        raise TirlintError(
            f"the buffers hold {elements:,} elements, and the interpreter's limit is "
            f"{MAX_ELEMENTS:,}: use `--backend c`"
        )
    if infer_barriers is None and binding.function.fragment:
        infer_barriers = True
    compiler = Device(with_lanes_in_lockstep(binding.function), seconds, infer_barriers)
    for var, value in binding.symbols.items():
        compiler.variables[var] = [compiler.operators.number(value, var.dtype)]
    return compiler, {buffer: _pass_in(compiler, binding, buffer) for buffer in binding.arrays}


def _execute(compiler: Device) -> None:
    compiler.body(compiler.function.body)
    with np.errstate(all="ignore"), suppress(Returned):
        compiler.code.compiled()()


def _pass_in(compiler: Device, binding: Binding, buffer: ir.Buffer) -> list[Any]:
    cell = compiler.cell_type(buffer)
    flat = as_numbers(binding.arrays[buffer].reshape(-1).view(numpy_type(cell)), cell)
    allocated = buffer in binding.signature.results and buffer not in binding.given
    cells: list[Any] = [None] * flat.size if allocated else flat.tolist()
    if cell.is_integer and cell.bits < 8 * flat.itemsize and not allocated:
        cells = list(map(cell.wrap, cells))
    defined = buffer not in binding.signature.written
    compiler.memories[buffer] = Storage(
        compiler.code.refer(cells), literal(len(cells)), cell, defined=defined
    )
    compiler.given.add(buffer)
    if buffer.shape is None:
        shape = tuple(map(literal, binding.shape(buffer)))
        compiler.layouts[buffer] = Layout(shape, compiler.row_major(shape), literal(0))
    return cells


def _unwritten(cells: list[Any], array: Array) -> Array:
    places = [n * array.size // len(cells) for n, value in enumerate(cells) if value is None]
    return np.unique(np.array(places, int))


def _array(buffer: ir.Buffer, cells: list[Any], cell: ir.DType, first: Array) -> Array:
    """A result's cells that nothing wrote come back as zeros."""
    kinds = set(map(type, cells))
    if Undefined in kinds:
        at = next(n for n, value in enumerate(cells) if type(value) is Undefined)
        index = np.unravel_index(at * first.size // len(cells), first.shape)
        raise cells[at].fault(f"the value reaches `{buffer.name}{list(map(int, index))}`")
    if type(None) in kinds:
        cells = [0 if value is None else value for value in cells]
    if cell.kind == "bfloat":
        flat: Array = (np.array(cells, "float32").view("uint32") >> 16).astype("uint16")
    else:
        flat = np.array(cells, numpy_type(cell))
    return flat.view(first.dtype).reshape(first.shape)
