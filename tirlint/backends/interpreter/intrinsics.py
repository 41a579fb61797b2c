"""The calls whose result depends on their arguments alone."""

from __future__ import annotations

from functools import reduce

from tirlint import ir
from tirlint.backends.interpreter import scalars
from tirlint.backends.interpreter.code import Lane, literal
from tirlint.backends.interpreter.expressions import ExpressionCompiler, Lanes
from tirlint.errors import TirlintError
from tirlint.ir import Op, calls

_DOT_PRODUCTS = {"llvm.aarch64.neon.sdot": "int", "llvm.aarch64.neon.udot": "uint"}


def pure_call(compiler: ExpressionCompiler, call: ir.Call, indexing: bool) -> Lanes:
    operators, dtype = compiler.operators, call.dtype
    match call.name, call.args:
        case "likely", [condition]:
            return compiler.value(condition, indexing)
        case name, _ if name in calls.HINTS:
            return [literal(0)]
        case "reinterpret", [value] if value.dtype.bytes == dtype.bytes:
            lanes = compiler.value(value)
            return compiler.accesses.reinterpret(lanes, value.dtype.element, dtype.element)
        case "popcount" | "clz", [value] if not value.dtype.is_float:
            return [_count_bits(compiler, call, lane) for lane in compiler.value(value)]
        case "ceil" | "floor" | "nearbyint" | "round" | "trunc", [value] if not dtype.is_float:
            return compiler.value(value, indexing)
        case "vector_reduce_add", [value, *_]:
            return _group_sums(compiler, compiler.value(value), dtype)
        case "call_llvm_pure_intrin", [ir.Text(name), *_, total, a, b] if (
            kind := _DOT_PRODUCTS.get(".".join(name.split(".")[:4]))
        ) and total.dtype.bytes == a.dtype.bytes == b.dtype.bytes == 4 * dtype.lanes:
            return _dot_product(compiler, ir.DType(kind, 8), total, a, b)
        case name, arguments if scalars.ARITY.get(name) == len(arguments):
            operands = [compiler.value(argument) for argument in arguments]
            rows = [[lanes[n % len(lanes)] for lanes in operands] for n in range(dtype.lanes)]
            function = scalars.function_for(name, dtype)
            return [operators.fitted(operators.apply(function, *row), dtype) for row in rows]
        case name, [ir.Text(callee), *_] if name.startswith("call_"):
            raise TirlintError(f"cannot run a call to `{callee}`")
    raise TirlintError(f"cannot run a call to `{call.name}`")


def _count_bits(compiler: ExpressionCompiler, call: ir.Call, lane: Lane) -> Lane:
    bits = call.args[0].dtype.bits
    count = int.bit_count if call.name == "popcount" else lambda x: bits - x.bit_length()
    unsigned = compiler.operators.wrapped(lane, ir.DType("uint", bits))
    return compiler.operators.apply(count, unsigned)._replace(low=0, high=bits)


def _group_sums(compiler: ExpressionCompiler, lanes: Lanes, dtype: ir.DType) -> Lanes:
    """Lane `n` of the result is the sum of the `n`th group of adjacent lanes."""
    operators, size = compiler.operators, len(lanes) // dtype.lanes

    def add(a: Lane, b: Lane) -> Lane:
        total = operators.exact(Op.ADD, a, b)
        return operators.fitted(total, dtype) if dtype.is_float else total

    sums = [reduce(add, lanes[start : start + size]) for start in range(0, len(lanes), size)]
    return [operators.fitted(total, dtype) for total in sums]


def _dot_product(
    compiler: ExpressionCompiler, byte: ir.DType, total: ir.Expr, a: ir.Expr, b: ir.Expr
) -> Lanes:
    """Arm's `sdot` and `udot`: each 32-bit lane gains the sum of four products of bytes."""
    operators = compiler.operators
    left, right = (
        compiler.accesses.reinterpret(compiler.value(x), x.dtype.element, byte) for x in (a, b)
    )
    products = [operators.exact(Op.MUL, x, y) for x, y in zip(left, right, strict=True)]
    pairs = zip(compiler.value(total), _group_sums(compiler, products, total.dtype), strict=True)
    return [operators.wrapped(operators.exact(Op.ADD, x, y), total.dtype) for x, y in pairs]
