"""Vector expressions as `arm_neon.h` intrinsics."""

from __future__ import annotations

from dataclasses import replace

from tirlint import ir
from tirlint.arith import Facts
from tirlint.backends.emitter.arithmetic import Arithmetic, signed, unsigned
from tirlint.backends.emitter.code import Code, called, suffix
from tirlint.backends.emitter.extensions import ExtensionVectors
from tirlint.backends.emitter.vectors import Print, may_evaluate_both_arms
from tirlint.backends.externs import text_of
from tirlint.backends.neon import registers, shapes
from tirlint.backends.neon.cores import GCC_FLAGS, Core
from tirlint.backends.neon.dot_products import with_dot_products
from tirlint.backends.neon.registers import (
    Q_BYTES,
    ending,
    filled,
    fits,
    intrinsic,
    is_quad,
    q,
    viewed,
)  # fmt: skip
from tirlint.backends.support import DOT_PRODUCTS
from tirlint.ir import Op, build
from tirlint.ir.expressions import unbroadcast

SMALLEST_FLOAT16 = 2**-24

_BINARY = {
    Op.ADD: "add", Op.SUB: "sub", Op.MUL: "mul", Op.DIV: "div", Op.MIN: "min", Op.MAX: "max",
    Op.BITAND: "and", Op.BITOR: "orr", Op.BITXOR: "eor",
}  # fmt: skip
_COMPARE = {Op.LT: "clt", Op.LE: "cle", Op.GT: "cgt", Op.GE: "cge", Op.EQ: "ceq"}
_FLOAT_CALLS = {
    "abs": "abs", "fabs": "abs", "sqrt": "sqrt", "ceil": "rndp", "floor": "rndm", "trunc": "rnd",
    "nearbyint": "rndn", "round": "rndn", "round_away": "rnda",
}  # fmt: skip
_INTEGER_CALLS = {"bitwise_not": "mvn", "clz": "clz"}


class NeonVectors(ExtensionVectors):
    """The compiler's own vector types hold what does not fit a register, such as boolean lanes."""

    def __init__(self, arithmetic: Arithmetic, core: Core, fuse: bool) -> None:
        super().__init__(arithmetic, Q_BYTES)
        flags = " ".join([*core.flags, *GCC_FLAGS])
        self.purpose = f"for {core.name}: aarch64-linux-gnu-gcc -O3 {flags}"
        self.prelude.include("arm_neon.h")
        self._core = core
        self._fuse = fuse

    def width(self, element: ir.DType) -> int:
        if not fits(element):
            return 1
        return Q_BYTES // (element.bytes if self._computes(element) else 4)

    def _computes(self, dtype: ir.DType) -> bool:
        """Every core can load, store and convert float16. Not all can add it."""
        return self._core.half_floats or not (dtype.is_float and dtype.bits == 16)

    def combined(self, body: ir.Body, facts: Facts) -> ir.Body:
        return with_dot_products(body, facts) if self._core.dot_product else body

    def type(self, dtype: ir.DType) -> str:
        return registers.type_name(dtype) if fits(dtype) else super().type(dtype)

    def is_packed(self, dtype: ir.DType) -> bool:
        return dtype == filled(dtype) and not (dtype.is_float and dtype.bits == 16)

    def stored_lanes(self, dtype: ir.DType) -> int:
        return filled(dtype).lanes if fits(dtype) else super().stored_lanes(dtype)

    def lane(self, vector: Code, at: int, dtype: ir.DType) -> Code:
        if not fits(dtype):
            return super().lane(vector, at, dtype)
        return intrinsic("get", dtype, vector, at, form="_lane")

    # Memory. Where `vld1` and `vst1` would touch too many bytes or alias wrongly, bytes are copied.

    def load(self, pointer: Code, dtype: ir.DType, aliased: bool) -> Code:
        if not fits(dtype):
            return super().load(pointer, dtype, aliased)
        if self.is_packed(dtype) and not aliased:
            return intrinsic("ld1", dtype, pointer)
        if dtype == filled(dtype):
            octets = _words(dtype, 1)
            steps = [f"return {viewed(intrinsic('ld1', octets, 'from'), octets, dtype)};"]
        else:
            word = ir.DType("uint", 8 * dtype.bytes)
            value = viewed(intrinsic("dup", word, "bits", form="_n"), word, dtype)
            copy = "__builtin_memcpy(&bits, from, sizeof bits);"
            steps = [f"{word}_t bits;", copy, f"return {value};"]
        return called(self._helper("load", dtype, "const void *from", *steps), pointer)

    def store(self, pointer: Code, value: Code, dtype: ir.DType, aliased: bool) -> Code:
        if not fits(dtype):
            return super().store(pointer, value, dtype, aliased)
        if self.is_packed(dtype) and not aliased:
            return intrinsic("st1", dtype, pointer, value)
        if dtype == filled(dtype):
            octets = _words(dtype, 1)
            steps = [f"{intrinsic('st1', octets, 'to', viewed(Code('a'), dtype, octets))};"]
        else:
            word = ir.DType("uint", 8 * dtype.bytes)
            bits = self.lane(viewed(Code("a"), dtype, word), 0, word)
            steps = [f"{word}_t bits = {bits};", "__builtin_memcpy(to, &bits, sizeof bits);"]
        parameters = f"void *to, {self.type(dtype)} a"
        helper = self.prelude.function("void", f"store_{suffix(dtype)}", parameters, *steps)
        return called(helper, pointer, value)

    # Operations

    def operation(self, expr: ir.Expr, show: Print) -> Code | None:
        dtype = expr.dtype
        if not fits(dtype):
            return None
        match expr:
            case ir.Call("reinterpret", (value,)) if fits(value.dtype):
                return self._reinterpret(value, dtype, show)
            case ir.Broadcast() | ir.Shuffle():
                return self._arrangement(expr, show)
            case ir.Ramp():
                return super().operation(expr, show)
            case ir.Cast(value) if fits(value.dtype):
                return registers.cast(show(value), value.dtype, dtype)
            case ir.Select(condition, then, otherwise) if may_evaluate_both_arms(expr):
                mask = self._selector(condition, unsigned(dtype), show)
                return mask and intrinsic("bsl", dtype, mask, show(then), show(otherwise))
            case ir.Binary(op, left, right) if not self._computes(dtype):
                if op in _BINARY and fits(wide := dtype._replace(bits=32)):
                    result = ir.Binary(op, ir.Cast(left, wide), ir.Cast(right, wide), wide)
                    return show(ir.Cast(result, dtype))
            case ir.Binary():
                return self._multiply_add(expr, show) or self._arithmetic(expr, show)
            case ir.Call() if self._computes(dtype):
                return self._call(expr, show)
        return None

    def _reinterpret(self, value: ir.Expr, dtype: ir.DType, show: Print) -> Code | None:
        source = value.dtype
        if source.bytes != dtype.bytes or source.lanes == dtype.lanes == 1:
            return None
        code = show(value)
        code = viewed(code if source.lanes > 1 else self._splat(code, source), source, dtype)
        return code if dtype.lanes > 1 else self.lane(code, 0, dtype)

    def _splat(self, scalar: Code, dtype: ir.DType) -> Code:
        return intrinsic("dup", dtype, scalar, form="_n")

    def _arrangement(self, expr: ir.Broadcast | ir.Shuffle, show: Print) -> Code | None:
        dtype = expr.dtype
        for size in (1, 2, 4, 8):
            if dtype.element.bytes <= size < dtype.bytes and (
                lane := shapes.repeated_lane(expr, size)
            ):
                word = dtype if size == dtype.element.bytes else _words(dtype, size)
                return viewed(self._by_lane("dup", word, [], lane, show), word, dtype)
        match expr:
            case ir.Broadcast(value):
                return self._splat(show(value), dtype) if value.dtype.lanes == 1 else None
            case ir.Shuffle((whole,), chosen) if whole.dtype.bytes == Q_BYTES == 2 * dtype.bytes:
                for half, first in (("low", 0), ("high", dtype.lanes)):
                    if chosen == tuple(range(first, first + dtype.lanes)):
                        return called(f"vget_{half}_{ending(dtype)}", show(whole))
            case ir.Shuffle((low, high), chosen) if chosen == tuple(range(dtype.lanes)):
                halves = dtype.bytes == Q_BYTES == 2 * low.dtype.bytes == 2 * high.dtype.bytes
                if halves and low.dtype.lanes > 1:
                    return called(f"vcombine_{ending(dtype)}", show(low), show(high))
        return super().operation(expr, show)

    def _by_lane(
        self, stem: str, dtype: ir.DType, operands: list[Code], lane: shapes.LaneGroup, show: Print
    ) -> Code:
        source = lane.vector.dtype
        vector = viewed(show(lane.vector), source, dtype)
        return intrinsic(stem, dtype, *operands, vector, lane.at, form=f"_lane{q(source)}")

    def _multiply_add(self, expr: ir.Binary, show: Print) -> Code | None:
        if expr.op is Op.MUL:
            return self._product(None, expr, Op.ADD, show)
        if expr.op not in (Op.ADD, Op.SUB) or (expr.dtype.is_float and not self._fuse):
            return None
        orders = [(expr.left, expr.right), (expr.right, expr.left)]
        for total, product in orders[: 2 if expr.op is Op.ADD else 1]:
            if isinstance(product, ir.Binary) and product.op is Op.MUL:
                return self._product(total, product, expr.op, show)
        return None

    def _product(
        self, total: ir.Expr | None, product: ir.Binary, op: Op, show: Print
    ) -> Code | None:
        """`product`, or `total` plus or minus it."""
        dtype, narrow = product.dtype, shapes.narrow_factors(product, product.dtype.bits // 2)
        a, b = narrow or (product.left, product.right)
        if dtype.is_integer and a.dtype.bits == 64:
            return None
        size = a.dtype.element.bytes
        if shapes.repeated_lane(a, size):
            a, b = b, a
        lane = shapes.repeated_lane(b, size) if size > 1 else None  # Bytes have no by-lane form.
        own = dtype._replace(kind=a.dtype.kind)
        if total is None:
            stem, operands = "mul", []
            if not (narrow or lane):
                return None
        else:
            stem = ("fm" if dtype.is_float else "ml") + ("a" if op is Op.ADD else "s")
            start = viewed(show(total), dtype, own)
            operands = [registers.to_quad(start, own) if narrow else start]
        stem += "l" * bool(narrow)
        if lane:
            code = self._by_lane(stem, a.dtype, [*operands, show(a)], lane, show)
        else:
            code = intrinsic(stem, a.dtype, *operands, show(a), show(b))
        return viewed(registers.from_quad(code, own) if narrow else code, own, dtype)

    def _arithmetic(self, expr: ir.Binary, show: Print) -> Code | None:
        op, dtype = expr.op, expr.dtype
        if op in (Op.SHL, Op.SHR):
            return self._shift(expr, show)
        divisor = shapes.uniform(expr.right) or 0
        if op in (Op.FLOORDIV, Op.FLOORMOD) and divisor > 0 and divisor.bit_count() == 1:
            if op is Op.FLOORMOD:
                return show(replace(expr, op=Op.BITAND, right=build.const(divisor - 1, dtype)))
            count = build.const(divisor.bit_length() - 1, dtype)
            return show(replace(expr, op=Op.SHR, right=count))
        if op not in _BINARY or (dtype.is_integer and dtype.bits == 64 and op is Op.MUL):
            return None
        a, b = Code("a"), Code("b")
        compares = not _is_plain_bound(expr.left) if dtype.is_float else dtype.bits == 64
        if op in (Op.MIN, Op.MAX) and compares:
            # TVM's is a comparison and a choice, which treats NaN unlike `fmax`.
            first = intrinsic("clt" if op is Op.MIN else "cgt", dtype, a, b)
            result = intrinsic("bsl", dtype, first, a, b)
        elif op in (Op.ADD, Op.SUB, Op.MUL) and dtype.kind == "int":
            # GCC takes it that signed lanes do not overflow, even in an intrinsic.
            bits = unsigned(dtype)
            wrapped = intrinsic(_BINARY[op], bits, viewed(a, dtype, bits), viewed(b, dtype, bits))
            result = viewed(wrapped, bits, dtype)
        else:
            return intrinsic(_BINARY[op], dtype, show(expr.left), show(expr.right))
        name = self.type(dtype)
        helper = self._helper(op, filled(dtype), f"{name} a, {name} b", f"return {result};")
        return called(helper, show(expr.left), show(expr.right))

    def _shift(self, expr: ir.Binary, show: Print) -> Code:
        dtype, value, count = expr.dtype, show(expr.left), shapes.uniform(expr.right)
        if count is not None and 0 < count < dtype.bits:
            return intrinsic(expr.op, dtype, value, count, form="_n")
        counts = viewed(show(expr.right), dtype, signed(dtype))
        left = counts if expr.op is Op.SHL else intrinsic("neg", signed(dtype), counts)
        return intrinsic("shl", dtype, value, left)

    def _selector(self, condition: ir.Expr, dtype: ir.DType, show: Print) -> Code | None:
        """All ones in the lanes where the condition holds."""
        match condition:
            case ir.Not(value):
                mask = self._selector(value, dtype, show)
                ones = self._splat(Code("-1"), dtype)
                return mask and intrinsic("eor", dtype, mask, ones)
            case ir.Binary(Op.AND | Op.OR as op, left, right):
                a, b = self._selector(left, dtype, show), self._selector(right, dtype, show)
                return a and b and intrinsic("and" if op is Op.AND else "orr", dtype, a, b)
            case ir.Binary(Op.NE, left):  # TVM's is false if either side is NaN.
                less, more, equal = (replace(condition, op=op) for op in (Op.LT, Op.GT, Op.EQ))
                if left.dtype.is_float:
                    return self._selector(build.binary(Op.OR, less, more), dtype, show)
                return self._selector(ir.Not(equal, equal.dtype), dtype, show)
            case ir.Binary(op, left, right) if op in _COMPARE and fits(own := left.dtype):
                if not self._computes(own):
                    a32, b32 = (ir.Cast(x, own._replace(bits=32)) for x in (left, right))
                    return self._selector(replace(condition, left=a32, right=b32), dtype, show)
                mask = intrinsic(_COMPARE[op], own, show(left), show(right))
                widened = own.bits < dtype.bits  # Only signed lanes widen to all ones.
                source = signed(own) if widened else unsigned(own)
                return registers.cast(viewed(mask, unsigned(own), source), source, dtype)
            case ir.Broadcast(value) if value.dtype.lanes == 1:
                return self._splat(
                    show(build.select(value, build.const(-1), build.const(0))), dtype
                )
        return None

    def _call(self, call: ir.Call, show: Print) -> Code | None:
        dtype = call.dtype
        stems = _FLOAT_CALLS if dtype.is_float else _INTEGER_CALLS if dtype.bits < 64 else {}
        match call.name, call.args:
            case name, (value,) if name in stems and value.dtype == dtype:
                return intrinsic(stems[name], dtype, show(value))
            case "rsqrt", (_,) if dtype.is_float and dtype.bits > 16:
                return super().operation(call, show)
            case "fma", (a, b, total) if dtype.is_float:
                return self._product(total, ir.Binary(Op.MUL, a, b, dtype), Op.ADD, show)
            case "call_llvm_pure_intrin", (*_, total, a, b) if text_of(call).startswith(
                DOT_PRODUCTS
            ):
                own = signed(dtype) if "sdot" in text_of(call) else unsigned(dtype)
                start = viewed(show(total), dtype, own)
                return viewed(self._dot_product(own, start, a, b, show), own, dtype)
        return None

    def _dot_product(
        self, dtype: ir.DType, start: Code, a: ir.Expr, b: ir.Expr, show: Print
    ) -> Code:
        byte = dtype._replace(bits=8, lanes=dtype.bytes)

        def factor(expr: ir.Expr) -> Code:
            return viewed(show(expr), expr.dtype, byte)

        if not self._core.dot_product:
            return called(self._dot_product_helper(dtype, byte), start, factor(a), factor(b))
        if shapes.repeated_lane(a, 4):
            a, b = b, a
        if lane := shapes.repeated_lane(b, 4):
            form = f"_lane{q(lane.vector.dtype)}"
            return intrinsic(
                "dot", dtype, start, factor(a), factor(lane.vector), lane.at, form=form
            )
        return intrinsic("dot", dtype, start, factor(a), factor(b))

    def _dot_product_helper(self, dtype: ir.DType, byte: ir.DType) -> str:
        """Widen the products, then add neighbours twice."""
        quad, b = dtype.with_lanes(4), ending(byte)
        low = (
            f"vmull_{b}(vget_low_{b}(a), vget_low_{b}(b))" if is_quad(dtype) else f"vmull_{b}(a, b)"
        )
        pairs = [f"vpaddlq_{b[0]}16({low})", f"vpaddlq_{b[0]}16(vmull_high_{b}(a, b))"]
        sums = intrinsic("padd", quad, pairs[0], pairs[is_quad(dtype)])
        bits = unsigned(dtype)
        operands = (
            viewed(x, dtype, bits) for x in (Code("total"), registers.from_quad(sums, dtype))
        )
        result = viewed(intrinsic("add", bits, *operands), bits, dtype)
        parameters = f"{self.type(dtype)} total, {self.type(byte)} a, {self.type(byte)} b"
        return self._helper("dot", dtype, parameters, f"return {result};")


def _is_plain_bound(first: ir.Expr) -> bool:
    """With such a first operand, `fmin` and `fmax` choose as TVM does: NaN stays NaN."""
    bound = unbroadcast(first)
    return isinstance(bound, ir.Const) and abs(bound.value) >= SMALLEST_FLOAT16


def _words(dtype: ir.DType, size: int) -> ir.DType:
    return ir.DType("uint", 8 * size, dtype.bytes // size)
