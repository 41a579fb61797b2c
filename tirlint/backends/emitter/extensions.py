"""Vectors in GCC's and Clang's vector extensions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tirlint import ir
from tirlint.backends.emitter import shuffles, x86
from tirlint.backends.emitter.arithmetic import (
    BFLOAT16,
    FLOAT16,
    OPERATORS,
    Arithmetic,
    container,
    signed,
    unsigned,
)
from tirlint.backends.emitter.code import Code, Variant, called, converted, infix, prefixed, suffix
from tirlint.backends.emitter.vectors import Print, Vectors, may_evaluate_both_arms
from tirlint.backends.lowering.lanes import spelled_ramp, with_whole_sources
from tirlint.ir import Op, build

_WHOLE_REGISTERS = """\
#if defined(__AVX512F__) && !defined(__clang__)
#pragma GCC target("prefer-vector-width=512")  // Or a loop over lanes goes through the stack.
#endif"""

_HAS_BUILTIN = """\
#ifndef __has_builtin
#define __has_builtin(name) 0
#endif"""

_SHORT_FLOATS = (FLOAT16, BFLOAT16)
_EXACT_IN_FLOAT32 = (Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.MIN, Op.MAX)  # Once rounded back.
_UNARY_MATH = ("sqrt", "floor", "ceil", "trunc")


def has_vector_form(element: ir.DType) -> bool:
    if element.is_integer:
        return element == container(element)
    return element.kind == "float" and element.bits >= 32


class ExtensionVectors(Vectors):
    def __init__(self, arithmetic: Arithmetic, register_bytes: int) -> None:
        super().__init__(arithmetic)
        self._register_bytes = register_bytes

    def width(self, element: ir.DType) -> int:
        if element in _SHORT_FLOATS:  # They are computed with as float32.
            return self._register_bytes // ir.FLOAT32.bytes
        return self._register_bytes // element.bytes if has_vector_form(element) else 1

    def is_packed(self, dtype: ir.DType) -> bool:
        return dtype.element != BFLOAT16

    def type(self, dtype: ir.DType) -> str:
        element = "uint8_t" if dtype.kind == "bool" else self.arithmetic.scalar_type(dtype)
        size = f"{super().stored_lanes(dtype)} * sizeof({element})"
        name = suffix(dtype)
        if dtype.bytes == self._register_bytes == 64:
            self.prelude.define("prefer-vector-width", _WHOLE_REGISTERS)
        return self.prelude.define(
            name, f"typedef {element} {name} __attribute__((vector_size({size})));"
        )

    def _unaligned(self, dtype: ir.DType) -> str:
        name = f"unaligned_{self.type(dtype)}"
        text = f"typedef {self.type(dtype)} {name} __attribute__((aligned(1), may_alias));"
        return self.prelude.define(name, text)

    def load(self, pointer: Code, dtype: ir.DType, aliased: bool) -> Code:
        if dtype.element == BFLOAT16:
            halves, words = unsigned(dtype), unsigned(_single(dtype))
            wide = self._cast(self.load(pointer, halves, aliased), halves, words)
            return converted(self.type(dtype), infix(wide, "<<", Code("16")))
        body = f"return *(const {self._unaligned(dtype)} *)from;"
        return called(self._helper("load", dtype, "const void *from", body), pointer)

    def store(self, pointer: Code, value: Code, dtype: ir.DType, aliased: bool) -> Code:
        if dtype.element == BFLOAT16:
            halves, words = unsigned(dtype), unsigned(_single(dtype))
            high = infix(converted(self.type(words), value), ">>", Code("16"))
            return self.store(pointer, self._cast(high, words, halves), halves, aliased)
        name, body = self.type(dtype), f"*({self._unaligned(dtype)} *)to = a;"
        helper = self.prelude.function("void", f"store_{name}", f"void *to, {name} a", body)
        return called(helper, pointer, value)

    def _helper(self, stem: str, dtype: ir.DType, parameters: str, *steps: str) -> str:
        return self.prelude.function(
            self.type(dtype), f"{stem}_{suffix(dtype)}", parameters, *steps
        )

    def _by_lanes(self, stem: str, dtype: ir.DType, parameters: str, lanes: list[str]) -> str:
        """Compilers find the one instruction behind a vector that is spelled out lane by lane."""
        return self._helper(
            stem, dtype, parameters, f"return ({self.type(dtype)}){{{', '.join(lanes)}}};"
        )

    def _best(
        self,
        stem: str,
        dtype: ir.DType,
        parameters: str,
        variants: Sequence[Variant],
        rest: str,
    ) -> str:
        """A helper that returns the first variant that the compiler has, or else `rest`."""
        steps: list[str] = []
        for condition, result in variants:
            if "__has_builtin" in condition:
                self.prelude.define("__has_builtin", _HAS_BUILTIN)
            steps += [f"#{'elif' if steps else 'if'} {condition}", f"return {result};"]
        last = ["#else", f"return {rest};", "#endif"] if steps else [f"return {rest};"]
        return self._helper(stem, dtype, parameters, *steps, *last)

    def operation(self, expr: ir.Expr, show: Print) -> Code | None:
        dtype = expr.dtype
        if dtype.element not in _SHORT_FLOATS and not has_vector_form(dtype.element):
            return None
        match expr:
            case ir.Broadcast(value) if value.dtype.lanes == 1:
                scalar = f"{self.arithmetic.scalar_type(dtype)} a"
                return called(
                    self._by_lanes("splat", dtype, scalar, ["a"] * dtype.lanes), show(value)
                )
            case ir.Ramp() if spelled := spelled_ramp(expr):
                return show(spelled)
            case ir.Shuffle() if any(vector.dtype.lanes > 1 for vector in expr.vectors):
                return self._shuffle(with_whole_sources(expr, self.width(dtype.element)), show)
            case ir.Cast(value) if value.dtype.element in _SHORT_FLOATS:
                single = _single(dtype)
                if dtype != single:
                    return show(ir.Cast(ir.Cast(value, single), dtype))
                return self._widened(show(value), value.dtype)
            case _ if dtype.element in _SHORT_FLOATS:
                return self._in_float32(expr, show)
            case ir.Binary():
                return self._binary(expr, show)
            case ir.Cast(value) if dtype.is_float and _is_masked(value):
                source = signed(value.dtype)  # Before AVX-512, only these have an instruction.
                return self._cast(converted(self.type(source), show(value)), source, dtype)
            case ir.Cast(value) if has_vector_form(value.dtype.element):
                return self._cast(show(value), value.dtype, dtype)
            case ir.Select(condition, then, otherwise) if may_evaluate_both_arms(expr):
                mask = self._mask(condition, signed(dtype), show)
                return self._select(mask, show(then), show(otherwise), dtype)
            case ir.Call("bitwise_not", (value,)):
                return prefixed("~", show(value))
            case ir.Call(name, (value,)) if dtype.is_float and value.dtype == dtype:
                return self._math(name, value, show)
        return None

    def _select(self, mask: Code, then: Code, otherwise: Code, dtype: ir.DType) -> Code:
        name, bits = self.type(dtype), self.type(signed(dtype))
        body = f"return ({name})((mask & ({bits})a) | (~mask & ({bits})b));"
        helper = self._helper("select", dtype, f"{bits} mask, {name} a, {name} b", body)
        return called(helper, mask, then, otherwise)

    def _shuffle(self, shuffle: ir.Shuffle, show: Print) -> Code:
        dtype, sources = shuffle.dtype, [vector.dtype for vector in shuffle.vectors]
        parameters, lanes = [], []
        for n, source in enumerate(sources):
            if source.lanes == 1:
                parameters.append(f"{self.arithmetic.scalar_type(source)} v{n}")
                lanes.append(Code(f"v{n}"))
            else:
                parameters.append(f"{self.type(source)} v{n}")
                lanes += [Code(f"v{n}[{at}]") for at in range(source.lanes)]
        permuted = shuffles.permutation(shuffle, self)
        helper = self._best(
            "_".join(["shuffle", *map(str, shuffle.lanes), "of", *map(suffix, sources), "as"]),
            dtype,
            ", ".join(parameters),
            [Variant("__has_builtin(__builtin_shufflevector)", str(permuted))],
            str(self.gathered([lanes[at] for at in shuffle.lanes], dtype)),
        )
        return called(helper, *map(show, shuffle.vectors))

    def _math(self, name: str, value: ir.Expr, show: Print) -> Code | None:
        dtype = value.dtype
        if name in ("abs", "fabs"):
            bits = signed(dtype)
            magnitude = self.arithmetic.literal(bits.limits[1], bits.element)
            cleared = infix(converted(self.type(bits), show(value)), "&", magnitude)
            return converted(self.type(dtype), cleared)
        if name == "rsqrt":
            root = ir.Call("sqrt", (value,), dtype)
            return show(ir.Binary(Op.DIV, build.const(1, dtype), root, dtype))
        if name not in _UNARY_MATH:
            return None
        builtin = f"__builtin_elementwise_{name}"
        variants = [Variant(f"__has_builtin({builtin})", f"{builtin}(a)")]
        variants += x86.operation(name, dtype)
        lanes = [
            self.arithmetic.math(name, [Code(f"a[{i}]")], dtype.element) for i in range(dtype.lanes)
        ]
        plain = str(self.gathered(lanes, dtype))
        return called(
            self._best(name, dtype, f"{self.type(dtype)} a", variants, plain), show(value)
        )

    def _in_float32(self, expr: ir.Expr, show: Print) -> Code | None:
        """An operation that gives float16 or bfloat16."""
        dtype, single = expr.dtype, _single(expr.dtype)
        match expr:
            case ir.Cast(value) if value.dtype == single:
                return self._narrowed(show(value), dtype)
            case ir.Cast(value) if value.dtype.is_integer and has_vector_form(value.dtype.element):
                wide: ir.Expr = ir.Cast(value, single)
            case ir.Binary(op, left, right) if op in _EXACT_IN_FLOAT32:
                wide = ir.Binary(op, ir.Cast(left, single), ir.Cast(right, single), single)
            case ir.Select(_, then, otherwise) if may_evaluate_both_arms(expr):
                then, otherwise = ir.Cast(then, single), ir.Cast(otherwise, single)
                wide = replace(expr, then=then, otherwise=otherwise, dtype=single, lazy=False)
            case _:
                return None
        return show(ir.Cast(wide, dtype))

    def _widened(self, value: Code, dtype: ir.DType) -> Code:
        single = _single(dtype)
        if dtype.element == BFLOAT16:
            return value
        variants = x86.from_halves(dtype.lanes, self.type(signed(dtype)), self.type(single))
        plain = f"__builtin_convertvector(a, {self.type(single)})"
        stem, parameter = f"{suffix(dtype)}_to", f"{self.type(dtype)} a"
        return called(self._best(stem, single, parameter, variants, plain), value)

    def _narrowed(self, value: Code, dtype: ir.DType) -> Code:
        name, single = self.type(dtype), _single(dtype)
        stem, parameter = f"{suffix(single)}_to", f"{self.type(single)} a"
        if dtype.element == BFLOAT16:
            words = self.type(unsigned(single))
            nearest = Code(f"({name})((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000)")
            result = self._select(Code("a != a"), Code("a"), nearest, single)
            steps = f"{words} bits = ({words})a;", f"return {result};"
            return called(self._helper(stem, dtype, parameter, *steps), value)
        variants = [
            variant._replace(result=f"({name}){variant.result}")
            for variant in x86.to_halves(dtype.lanes, self.type(signed(dtype)))
        ]
        plain = f"__builtin_convertvector(a, {name})"
        return called(self._best(stem, dtype, parameter, variants, plain), value)

    def _binary(self, expr: ir.Binary, show: Print) -> Code | None:
        op, dtype, name = expr.op, expr.dtype, self.type(expr.dtype)
        if op in ir.DIVMODS or op in (Op.AND, Op.OR):
            return None
        left, right, pair = show(expr.left), show(expr.right), f"{name} a, {name} b"
        if op in (Op.MIN, Op.MAX):
            return called(self._extremum(op, dtype), left, right)
        if dtype.kind == "int" and op in (Op.ADD, Op.SUB, Op.MUL, Op.SHL):
            bits = self.type(unsigned(dtype))  # Signed lanes may not overflow.
            body = f"return ({name})(({bits})a {OPERATORS[op]} ({bits})b);"
            return called(self._helper(op, dtype, pair, body), left, right)
        return infix(left, OPERATORS[op], right)

    def _extremum(self, op: Op, dtype: ir.DType) -> str:
        """Clang finds the instruction in a select. GCC does in a loop, though only for integers."""
        name, sign, a, b = self.type(dtype), "<" if op is Op.MIN else ">", Code("a"), Code("b")
        variants = x86.operation(op, dtype)
        if dtype.is_integer:
            loop = f"for (int i = 0; i < {dtype.lanes}; i++) c[i] = a[i] {sign} b[i] ? a[i] : b[i];"
            variants = [Variant("!defined(__clang__)", f"({{ {name} c; {loop} c; }})")]
        test = converted(self.type(signed(dtype)), infix(a, sign, b))
        plain = str(self._select(test, a, b, dtype))
        return self._best(op, dtype, f"{name} a, {name} b", variants, plain)

    def _cast(self, value: Code, source: ir.DType, target: ir.DType) -> Code:
        """GCC turns a conversion into scalar code unless it goes in these steps."""
        if source == target:
            return value
        if source.is_integer and target.is_integer and source.bits == target.bits:
            return converted(self.type(target), value)
        if source.is_integer and source.bits < target.bits:
            wide = target if target.is_integer else target._replace(kind="int")
            lanes = [f"a[{i}]" for i in range(source.lanes)]
            helper = self._by_lanes(f"{suffix(source)}_to", wide, f"{self.type(source)} a", lanes)
            return self._cast(called(helper, value), wide, target)
        step = target
        if target.is_integer and target.bits < source.bits:
            step = source._replace(bits=source.bits // 2) if source.is_integer else signed(source)
        result = called("__builtin_convertvector", value, self.type(step))
        return self._cast(result, step, target)

    def _mask(self, condition: ir.Expr, dtype: ir.DType, show: Print) -> Code:
        """All ones in the lanes where the condition holds."""
        match condition:
            case ir.Not(value):
                return prefixed("~", self._mask(value, dtype, show))
            case ir.Binary(Op.AND | Op.OR as op, left, right):
                sign = OPERATORS[op][0]
                return infix(self._mask(left, dtype, show), sign, self._mask(right, dtype, show))
            case ir.Binary(_, left, right) if left.dtype.element in _SHORT_FLOATS:
                left, right = (ir.Cast(x, _single(x.dtype)) for x in (left, right))
                return self._mask(replace(condition, left=left, right=right), dtype, show)
            case ir.Binary(op, left, right) if has_vector_form(left.dtype.element):
                a, b = show(left), show(right)
                test = infix(a, OPERATORS[op], b)
                if op is Op.NE and left.dtype.is_float:
                    test = infix(infix(a, "<", b), "|", infix(a, ">", b))
                own = signed(left.dtype)
                return self._cast(converted(self.type(own), test), own, dtype)
        ones = called("__builtin_convertvector", show(condition), self.type(dtype))
        return prefixed("-", ones)


def _single(dtype: ir.DType) -> ir.DType:
    return ir.FLOAT32.with_lanes(dtype.lanes)


def _is_masked(value: ir.Expr) -> bool:
    """Whether it is a uint32 whose top bit a constant clears."""
    match value:
        case ir.Binary(Op.BITAND, _, ir.Broadcast(ir.Const(mask, ir.DType("uint", 32)))):
            return 0 <= mask < 2**31
    return False
