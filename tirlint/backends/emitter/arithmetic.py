"""TIR's scalar types and operators in C, where the two differ."""

from __future__ import annotations

import math
import struct

from tirlint import ir
from tirlint.backends.emitter.code import (
    Code,
    Level,
    Prelude,
    called,
    converted,
    infix,
    prefixed,
    suffix,
)
from tirlint.elaboration.refusals import cannot_run
from tirlint.ir import Op, calls

OPERATORS = ir.SIGNS | {Op.DIV: "/", Op.TRUNCDIV: "/", Op.TRUNCMOD: "%", Op.AND: "&&", Op.OR: "||"}

FLOAT16, BFLOAT16, FLOAT64 = ir.DType("float", 16), ir.DType("bfloat", 16), ir.DType("float", 64)

_SIGNED_DIVISIONS = {
    Op.FLOORDIV: "return a / b - (a % b != 0 && (a < 0) != (b < 0));",
    Op.FLOORMOD: "return a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);",
    Op.EUCLIDDIV: "return b == 0 ? 0 : a / b - (a % b >= 0 ? 0 : b > 0 ? 1 : -1);",
    Op.EUCLIDMOD: "return b == 0 ? 0 : a % b + (a % b >= 0 ? 0 : b > 0 ? b : -b);",
}
_FORMULAS = {
    "rsqrt": "1 / sqrt{f}(a)",
    "sigmoid": "1 / (1 + exp{f}(-a))",
    "round_away": "round{f}(a)",
    "exp10": "pow{f}(10, a)",
    "ldexp": "a * exp2{f}(b)",
}


def container(dtype: ir.DType) -> ir.DType:
    """The C integer type that holds an integer of any width."""
    return dtype._replace(bits=max(8, 1 << (dtype.bits - 1).bit_length()))


def signed(dtype: ir.DType) -> ir.DType:
    return dtype._replace(kind="int")


def unsigned(dtype: ir.DType) -> ir.DType:
    return dtype._replace(kind="uint")


class Arithmetic:
    """A bfloat16 value is a rounded `float` while it is computed with, and 16 bits in memory."""

    def __init__(self, prelude: Prelude) -> None:
        self.prelude = prelude

    def scalar_type(self, dtype: ir.DType) -> str:
        match dtype.kind, dtype.bits:
            case "int" | "uint", bits if bits <= 64:
                return f"{container(dtype.element)}_t"
            case ("float", 32) | ("bfloat", 16):
                return "float"
            case "float", 64:
                return "double"
            case "float", 16:
                return "_Float16"
            case "bool", _:
                self.prelude.include("stdbool.h")
                return "bool"
            case "handle" | "void", _:
                return "void *" if dtype.kind == "handle" else "void"
        raise cannot_run(f"a kernel that holds {dtype.element} values")

    def memory_type(self, dtype: ir.DType) -> str:
        return "uint16_t" if dtype == BFLOAT16 else self.scalar_type(dtype)

    def aliasing_type(self, dtype: ir.DType) -> str:
        """The type through which memory of another type may be accessed."""
        name = f"aliased_{suffix(dtype)}"
        text = f"typedef {self.memory_type(dtype)} {name} __attribute__((may_alias));"
        return self.prelude.define(name, text)

    def from_memory(self, cell: Code, dtype: ir.DType) -> Code:
        if dtype == BFLOAT16:
            bits = self.reinterpreted(Code("(uint32_t)a << 16"), "uint32_t", "float", "u32_as_f32")
            return called(
                self.prelude.function("float", "load_bf16", "uint16_t a", f"return {bits};"), cell
            )
        is_odd = dtype.is_integer and dtype != container(dtype)
        return self.narrowed(cell, dtype) if is_odd else cell

    def to_memory(self, value: Code, dtype: ir.DType) -> Code:
        if dtype != BFLOAT16:
            return value
        bits = self.reinterpreted(value, "float", "uint32_t", "f32_as_u32")
        return converted("uint16_t", infix(bits, ">>", Code("16")))

    def reinterpreted(self, value: Code, source: str, target: str, name: str) -> Code:
        steps = f"union {{ {source} from; {target} to; }} bits = {{a}};", "return bits.to;"
        return called(self.prelude.function(target, name, f"{source} a", *steps), value)

    def literal(self, value: int | float, dtype: ir.DType) -> Code:
        if dtype.kind == "bool":
            self.scalar_type(dtype)
            return Code("true" if value else "false")
        if dtype.is_float:
            number = self._float_literal(float(value), dtype == FLOAT64)
            return number if dtype.bits >= 32 else self.narrowed(number, dtype)
        low, high = dtype.limits
        value = (int(value) - low) % (high - low + 1) + low
        if value == low < 0 and dtype.bits in (32, 64):
            return Code(f"INT{dtype.bits}_MIN")
        ending = "u" if dtype.kind == "uint" and dtype.bits >= 32 else ""
        ending += "L" if dtype.bits > 32 else ""
        return Code(f"{value}{ending}", Level.UNARY if value < 0 else Level.ATOM)

    def _float_literal(self, value: float, is_double: bool) -> Code:
        value = value if is_double else _single(value)
        if not math.isfinite(value):
            self.prelude.include("math.h")
            text = "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"
        elif is_double:
            text = repr(value)
        else:
            shorter = (float(f"{value:.{digits}g}") for digits in range(1, 10))
            text = f"{next((x for x in shorter if _single(x) == value), value)!r}f"
        return Code(text, Level.UNARY if text[0] == "-" else Level.ATOM)

    def narrowed(self, value: Code, dtype: ir.DType) -> Code:
        """Wrap or round what C computed in a wider type."""
        name = self.scalar_type(dtype)
        if dtype == BFLOAT16:
            bits = self.reinterpreted(Code("a"), "float", "uint32_t", "f32_as_u32")
            nearest = Code("(bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000")
            rounded = self.reinterpreted(nearest, "uint32_t", "float", "u32_as_f32")
            steps = f"uint32_t bits = {bits};", f"return a != a ? a : {rounded};"
            return called(self.prelude.function("float", "round_bf16", "float a", *steps), value)
        if dtype.is_integer and dtype != container(dtype):
            wide, spare = f"{dtype.kind}64_t", 64 - dtype.bits
            body = f"return ({wide})(a << {spare}) >> {spare};"
            return called(
                self.prelude.function(name, f"wrap_{suffix(dtype)}", "uint64_t a", body), value
            )
        return converted(name, value)

    def cast(self, value: Code, source: ir.DType, target: ir.DType) -> Code:
        if source == FLOAT16 or (target == FLOAT16 and not source.is_float):
            value = converted("float", value)
        if source.is_float and target.is_integer and target.bits < 64 and target != ir.INT32:
            value = converted("int64_t", value)  # So that a value out of range wraps.
        return self.narrowed(value, target)

    def operation(self, op: Op, left: Code, right: Code, dtype: ir.DType) -> Code:
        """`dtype` is that of the operands. Integers wrap."""
        name = self.scalar_type(dtype)
        if op in (Op.MIN, Op.MAX):
            return self._helper(
                op, dtype, f"return a {'<' if op is Op.MIN else '>'} b ? a : b;", left, right
            )
        if op is Op.NE and dtype.is_float:  # TVM's is false if either side is NaN.
            self.scalar_type(ir.BOOL)
            helper = f"differ_{suffix(dtype)}", f"{name} a, {name} b", "return a < b || a > b;"
            return called(self.prelude.function("bool", *helper), left, right)
        if op in ir.COMPARISONS or (op in (Op.AND, Op.OR) and dtype.kind == "bool"):
            return infix(left, OPERATORS[op], right)
        if dtype.is_float:
            return self._float_operation(op, left, right, dtype)
        if op in ir.DIVMODS:
            return self._division(op, left, right, dtype)
        sign = {Op.AND: "&", Op.OR: "|", Op.DIV: "/"}.get(op) or OPERATORS[op]
        if dtype.kind == "bool":
            return infix(infix(left, sign, right), "&", Code("1"))
        most = max(container(dtype).bits, 32) - 1
        if op in (Op.SHL, Op.SHR) and not (right.text.isdecimal() and int(right.text) <= most):
            right = infix(right, "&", Code(str(most)))  # As processors do; C leaves it undefined.
        if op not in (Op.ADD, Op.SUB, Op.MUL, Op.SHL):
            return infix(left, sign, right)
        if dtype.kind == "uint" and dtype.bits in (32, 64):
            return infix(converted(name, left) if op is Op.SHL else left, sign, right)
        int_holds_result = dtype.bits <= (16 if dtype.kind == "int" else 15) and op is not Op.SHL
        if int_holds_result:
            return self.narrowed(infix(left, sign, right), dtype)
        word = "uint64_t" if dtype.bits > 32 else "uint32_t"
        result = self.narrowed(Code(f"({word})a {sign} ({word})b", Level.BITWISE), dtype)
        return self._helper(op, dtype, f"return {result};", left, right)

    def _helper(self, op: Op, dtype: ir.DType, body: str, left: Code, right: Code) -> Code:
        name = self.scalar_type(dtype)
        stem = f"{op}_{suffix(dtype)}"
        return called(self.prelude.function(name, stem, f"{name} a, {name} b", body), left, right)

    def _float_operation(self, op: Op, left: Code, right: Code, dtype: ir.DType) -> Code:
        if op is Op.TRUNCMOD:
            return self.math("fmod", [left, right], dtype)
        if op in (Op.FLOORDIV, Op.EUCLIDDIV):
            return self.math("floor", [self._float_operation(Op.DIV, left, right, dtype)], dtype)
        if op in ir.REMAINDERS:
            whole = self._float_operation(Op.FLOORDIV, left, right, dtype)
            return self._float_operation(
                Op.SUB, left, self._float_operation(Op.MUL, whole, right, dtype), dtype
            )
        if OPERATORS[op] not in ("+", "-", "*", "/"):
            raise cannot_run(f"`{op}` on {dtype} values")
        result = infix(left, OPERATORS[op], right)
        return result if dtype.bits >= 32 else self.narrowed(result, dtype)

    def _division(self, op: Op, left: Code, right: Code, dtype: ir.DType) -> Code:
        sign = "/" if op in ir.QUOTIENTS else "%"
        if dtype.kind != "int" and op not in (Op.EUCLIDDIV, Op.EUCLIDMOD):
            return infix(left, sign, right)
        body = _SIGNED_DIVISIONS.get(op, f"return a {sign} b;")
        if dtype.kind == "int":  # The least value divided by -1 wraps, where the processor traps.
            negated = self.narrowed(Code("0 - (uint64_t)a", Level.SUM), dtype) if sign == "/" else 0
            body = f"if (b == -1) return {negated};\n  {body}"
        return self._helper(op, dtype, body, left, right)

    def math(self, name: str, arguments: list[Code], dtype: ir.DType) -> Code:
        """One of `calls.MATH`, on operands of type `dtype`."""
        if len(arguments) != calls.MATH_ARITY[name]:
            raise cannot_run(f"`{name}` with {len(arguments)} arguments")
        self.prelude.include("math.h")
        ending, real = ("f", "float") if dtype.is_float and dtype != FLOAT64 else ("", "double")
        if dtype == FLOAT16 or not dtype.is_float:
            arguments = [converted(real, argument) for argument in arguments]
        if name.startswith("is"):
            return infix(called(name, *arguments), "!=", Code("0"))
        function = {"abs": "fabs", "round": "nearbyint"}.get(name, name) + ending
        if name in _FORMULAS:
            parameters = ", ".join(f"{real} {p}" for p in "ab"[: len(arguments)])
            body = f"return {_FORMULAS[name].format(f=ending)};"
            function = self.prelude.function(
                real, f"{name}_f{32 if ending else 64}", parameters, body
            )
        result = called(function, *arguments)
        if not dtype.is_float:
            return self.cast(result, FLOAT64, dtype)
        return result if dtype.bits >= 32 else self.narrowed(result, dtype)

    def integer_call(self, name: str, arguments: list[Code], dtype: ir.DType) -> Code | None:
        """A call on integers that has no floating-point form."""
        own, value = self.scalar_type(dtype), arguments[0]
        if name == "bitwise_not":
            return (
                prefixed("!", value)
                if dtype.kind == "bool"
                else self.narrowed(prefixed("~", value), dtype)
            )
        if name in ("ceil", "floor", "nearbyint", "round", "round_away", "trunc"):
            return value
        bits = f"uint64_t bits = (uint64_t)a & {(1 << dtype.bits) - 1:#x}u;"
        negated = self.narrowed(Code("0 - (uint64_t)a", Level.SUM), dtype) if name == "abs" else ""
        steps = {
            "abs": [f"return a < 0 ? {negated} : a;"],
            "popcount": [bits, "int n = 0;", "for (; bits; bits &= bits - 1) n++;", "return n;"],
            "clz": [bits, f"int n = {dtype.bits};", "for (; bits; bits >>= 1) n--;", "return n;"],
            "q_multiply_shift": [
                "int right = q + (shift < 0 ? -shift : 0);",
                "uint64_t product = ((uint64_t)a << (shift > 0 ? shift : 0)) * b;",
                "return (int64_t)(product + (UINT64_C(1) << right >> 1)) >> right;",
            ],
        }.get(name)
        more = ", int64_t b, int q, int shift" if name == "q_multiply_shift" else ""
        if steps is None or len(arguments) != 1 + more.count(","):
            return None
        helper = self.prelude.function(own, f"{name}_{suffix(dtype)}", f"{own} a{more}", *steps)
        return called(helper, *arguments)


def _single(value: float) -> float:
    """Rounded to float32."""
    if abs(value) >= 2.0**128 - 2.0**103:  # Halfway from the largest to the next power of two.
        return value * math.inf
    return float(struct.unpack("f", struct.pack("f", value))[0])
