"""The C back end: one function that GCC or Clang compiles with no other file."""

from __future__ import annotations

import platform
from collections.abc import Callable
from pathlib import Path

from tirlint import ir
from tirlint.backends import tools
from tirlint.backends.emitter.arithmetic import Arithmetic
from tirlint.backends.emitter.code import Level, Prelude, Source
from tirlint.backends.emitter.expressions import exact_quotient
from tirlint.backends.emitter.extensions import ExtensionVectors
from tirlint.backends.emitter.names import function_name
from tirlint.backends.emitter.statements import Emitter, heading
from tirlint.backends.emitter.vectors import Vectors
from tirlint.backends.lowering import Lowered
from tirlint.backends.lowering.blocks import simplified
from tirlint.backends.lowering.bodies import fixed_bytes, length
from tirlint.backends.lowering.fission import serialized
from tirlint.backends.lowering.lanes import contiguous
from tirlint.backends.lowering.launch import binds_threads
from tirlint.backends.lowering.splitting import MAX_REGISTER_ARRAY_BYTES, split
from tirlint.backends.lowering.vectorize import vectorized
from tirlint.backends.programs import Toolchain
from tirlint.ir import build, trees
from tirlint.ir.build import ceil_div
from tirlint.ir.expressions import divides
from tirlint.targets import Target
from tirlint.transform.lets import hoisted_lets

TOOLS = (tools.C_COMPILER,)

MAX_STACK_ARRAY_BYTES = 256 * 1024
MAX_STACK_BYTES = 448 * 1024  # A thread on macOS has 512 kB.


def emit(kernel: Lowered, target: Target, checked: bool = False) -> Source:
    return emit_with(kernel, lambda a: ExtensionVectors(a, target.vector_bytes), checked)


def emit_with(kernel: Lowered, make: Callable[[Arithmetic], Vectors], checked: bool) -> Source:
    """C in which vectors are printed by the given class."""
    vectors = make(Arithmetic(Prelude("static inline __attribute__((always_inline))")))
    body = simplified(trees.transform(serialized(kernel.body, checked), _with_lets_first))
    body = vectors.combined(vectorized(body, kernel.facts, vectors.width), kernel.facts)
    body = simplified(split(body, vectors.width))
    if checked and not binds_threads(*kernel.body):
        body = trees.transform(body, _eager)
    body = _with_allocations_hoisted(body, kernel.symbols)
    return _CEmitter(kernel, body, vectors, checked).function(body)


def toolchain(target: Target, timing: bool) -> Toolchain:
    compiler = tools.C_COMPILER.need()
    native = "-march=native" if platform.machine() in ("x86_64", "AMD64") else "-mcpu=native"
    flags = ("-O3", native) if timing else ("-O2", native, "-ffp-contract=off")
    return Toolchain(
        f"C, built by {Path(compiler).name} {' '.join(flags)}", (compiler, *flags, "-w")
    )


def figures(source: Source, target: Target) -> dict[str, int | float | str]:
    """None: this back end's code can always be timed."""
    return {}


def _with_lets_first(node: ir.Node) -> trees.Replacement:
    """Only as statements can they be vectorized, and cut to the width of a register."""
    if isinstance(node, ir.Store | ir.Let) and any(trees.find(ir.LetIn, node.value)):
        return hoisted_lets(node)
    return node


def _eager(node: ir.Node) -> ir.Node:
    """Evaluate what TVM's LLVM code would and C would not, so that its faults show."""
    match node:
        case ir.Select(lazy=False) if node.dtype.lanes == 1:
            operands = [node.then, node.otherwise]
        case ir.Binary(ir.Op.AND | ir.Op.OR, _, right, ir.BOOL):
            operands = [right]
        case _:
            return node
    names = {x: ir.Var("operand", x.dtype) for x in operands if trees.accesses(x) or divides(x)}
    result: ir.Expr = trees.substitute(node, names)
    for operand, name in names.items():
        result = ir.LetIn(name, operand, result, result.dtype)
    return result


def _with_allocations_hoisted(body: ir.Body, symbols: tuple[ir.Var, ...]) -> ir.Body:
    """A heap array that a serial loop allocates is allocated once, before everything."""
    hoisted: list[ir.Stmt] = []

    def is_movable(stmt: ir.Stmt) -> bool:
        if not isinstance(stmt, ir.Declare) or stmt.pointer or stmt.contents:
            return False
        size = build.product(stmt.buffer.shape or ())
        is_fixed = not trees.accesses(size) and set(trees.variables(size)) <= set(symbols)
        is_large = (fixed_bytes(stmt.buffer) or 0) > MAX_STACK_ARRAY_BYTES
        return is_fixed and (is_large or trees.mentions(size, symbols))

    def search(body: ir.Body) -> ir.Body:
        hoisted.extend(filter(is_movable, body))
        return tuple(
            stmt if _is_parallel(stmt) else trees.with_bodies(stmt, search)
            for stmt in body
            if not is_movable(stmt)
        )

    rest = search(body)
    return (*hoisted, *rest)


def _is_parallel(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.For) and stmt.kind is ir.LoopKind.PARALLEL


class _CEmitter(Emitter):
    def __init__(self, kernel: Lowered, body: ir.Body, vectors: Vectors, checked: bool) -> None:
        super().__init__(kernel, body, vectors, checked)
        self._accesses: dict[ir.Buffer, list[ir.Load | ir.Store]] = {}
        for access in trees.accesses(*body):
            self._accesses.setdefault(access.buffer.storage, []).append(access)
        self._stack_bytes = 0
        self._in_parallel = False

    def function(self, body: ir.Body) -> Source:
        kernel = self.kernel
        entry = function_name(kernel.name)
        parameters = [self.parameter(p, "restrict") for p in kernel.parameters]
        with self.braced(heading(f"void {entry}", parameters)):
            self.body(body)
        return self.source(entry, self.vectors.purpose, ["\n".join(self.lines)])

    def unroll_pragma(self, count: int) -> str:
        return f"#pragma GCC unroll {count}"

    def trap(self) -> str:
        return "__builtin_trap()"

    def body(self, body: ir.Body) -> None:
        outer = self._stack_bytes
        super().body(body)
        self._stack_bytes = outer

    def loop(self, loop: ir.For) -> None:
        if not self._runs_in_parallel(loop):
            super().loop(loop)
            return
        self.lines += ["#ifdef _OPENMP", "#pragma omp parallel for", "#endif"]
        self._in_parallel = True
        super().loop(loop)
        self._in_parallel = False

    def _runs_in_parallel(self, loop: ir.For) -> bool:
        """Not if the iterations share a scratch array, which TVM would give each its own of."""
        if not _is_parallel(loop) or self._in_parallel or any(trees.find(ir.Jump, loop)):
            return False
        inside = set(trees.accesses(loop))
        written = trees.stored(loop).keys() - trees.declared(loop) - set(self.kernel.buffers)
        scratch = any(inside.issuperset(self._accesses[buffer]) for buffer in written)
        return not scratch and self.roles.is_pure(loop.stop)

    def allocate(self, buffer: ir.Buffer) -> None:
        element, size = self.arithmetic.memory_type(buffer.dtype), fixed_bytes(buffer)
        count = self.index(length(buffer))
        name = self.bound(buffer)
        room = min(MAX_STACK_ARRAY_BYTES, max(MAX_STACK_BYTES - self._stack_bytes, 1024))
        if size is None or size > room:
            self._define_heap()
            total = f"{count.at(Level.PRODUCT)} * (int64_t)sizeof({element})"
            self.line(f"HEAP {element} *{name} = allocate({total});")
            return
        self._stack_bytes += size
        if size <= MAX_REGISTER_ARRAY_BYTES and (vector := self._register_type(buffer)):
            self.registers[buffer] = vector
            self.line(f"{self.type(vector)} {name}[{ceil_div(size, vector.bytes)}];")
        else:
            alignment = "_Alignas(64) " if size >= 256 else ""
            self.line(f"{alignment}{element} {name}[{count if size else 1}];")

    def _register_type(self, buffer: ir.Buffer) -> ir.DType | None:
        """The one vector type in which the whole array is written, if there is one."""
        types = set()
        for store in (a for a in self._accesses[buffer] if isinstance(a, ir.Store)):
            first, dtype = contiguous(store), store.value.dtype
            if not (first and store.buffer is buffer and exact_quotient(first, dtype.lanes)):
                return None
            types.add(dtype)
        fits = len(types) == 1 and all(map(self.vectors.is_packed, types))
        return types.pop() if fits and not self.checked else None

    def _define_heap(self) -> None:
        self.prelude.include("stdlib.h")
        self.prelude.define(
            "allocate",
            "__attribute__((malloc)) static inline void *allocate(int64_t bytes) {\n"
            "  void *memory = aligned_alloc(64, bytes > 0 ? (bytes + 63) / 64 * 64 : 64);\n"
            "  if (!memory) abort();\n"
            "  return memory;\n"
            "}\n"
            "static inline void tirlint_free(void *pointer) { free(*(void **)pointer); }\n"
            "#define HEAP __attribute__((cleanup(tirlint_free)))  // Freed as it leaves scope.",
        )
