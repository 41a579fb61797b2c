"""What a back end says about vectors, and the answer for GCC's and Clang's vector extensions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from tirlint import ir
from tirlint.arith import Facts
from tirlint.backends.emitter.arithmetic import OPERATORS, Arithmetic, container
from tirlint.backends.emitter.code import Code, Level, called, converted, infix, prefixed, suffix
from tirlint.ir import Op, trees
from tirlint.ir.expressions import divides

Print = Callable[[ir.Expr], Code]

_WHOLE_REGISTERS = """\
#if defined(__AVX512F__) && !defined(__clang__)
#pragma GCC target("prefer-vector-width=512")  // Or a loop over lanes goes through the stack.
#endif"""


class Vectors(ABC):
    """Statements arrive cut to `width`. Whatever `operation` declines is computed lane by lane.

    So any vector type must at least be able to hold lanes: `type`, `gathered` and `lane`.
    """

    purpose = "for GCC or Clang: cc -O3 -march=native"

    def __init__(self, arithmetic: Arithmetic) -> None:
        self.arithmetic, self.prelude = arithmetic, arithmetic.prelude

    @abstractmethod
    def width(self, element: ir.DType) -> int:
        """How many of these one register holds; 1 if the type has no vector form."""

    @abstractmethod
    def type(self, dtype: ir.DType) -> str: ...

    @abstractmethod
    def load(self, pointer: Code, dtype: ir.DType, aliased: bool) -> Code:
        """From neighbouring elements, a power of two of them. If `aliased`, of another type."""

    @abstractmethod
    def store(self, pointer: Code, value: Code, dtype: ir.DType, aliased: bool) -> Code: ...

    @abstractmethod
    def operation(self, expr: ir.Expr, show: Print) -> Code | None:
        """Any vector expression but a variable, a load or a choice by a scalar condition.

        Also `reinterpret` of a vector as a scalar.
        """

    def is_packed(self, dtype: ir.DType) -> bool:
        """Whether an array of these vectors is laid out as an array of their lanes."""
        return True

    def combined(self, body: ir.Body, facts: Facts) -> ir.Body:
        """The statements, before they are cut, with any patterns that one instruction computes."""
        return body

    def gathered(self, lanes: list[Code], dtype: ir.DType) -> Code:
        return Code(f"({self.type(dtype)}){{{', '.join(map(str, lanes))}}}", Level.UNARY)

    def lane(self, vector: Code, at: int, dtype: ir.DType) -> Code:
        return Code(f"{vector.at(Level.ATOM)}[{at}]")


def may_evaluate_both_arms(select: ir.Select) -> bool:
    """A lazy select may be there to guard a load or a division."""
    arms = select.then, select.otherwise
    return not (select.lazy and (trees.accesses(*arms) or divides(*arms)))


def has_vector_form(element: ir.DType) -> bool:
    if element.is_integer:
        return element == container(element)
    return element.kind == "float" and element.bits >= 32


class ExtensionVectors(Vectors):
    def __init__(self, arithmetic: Arithmetic, register_bytes: int) -> None:
        super().__init__(arithmetic)
        self._register_bytes = register_bytes

    def width(self, element: ir.DType) -> int:
        return self._register_bytes // element.bytes if has_vector_form(element) else 1

    def type(self, dtype: ir.DType) -> str:
        element = "uint8_t" if dtype.kind == "bool" else self.arithmetic.scalar_type(dtype)
        size = f"{1 << (dtype.lanes - 1).bit_length()} * sizeof({element})"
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
        body = f"return *(const {self._unaligned(dtype)} *)from;"
        return called(self._helper("load", dtype, "const void *from", body), pointer)

    def store(self, pointer: Code, value: Code, dtype: ir.DType, aliased: bool) -> Code:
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

    def operation(self, expr: ir.Expr, show: Print) -> Code | None:
        dtype = expr.dtype
        if not has_vector_form(dtype.element):
            return None
        match expr:
            case ir.Broadcast(value) if value.dtype.lanes == 1:
                scalar = f"{self.arithmetic.scalar_type(dtype)} a"
                return called(
                    self._by_lanes("splat", dtype, scalar, ["a"] * dtype.lanes), show(value)
                )
            case ir.Binary():
                return self._binary(expr, show)
            case ir.Cast(value) if has_vector_form(value.dtype.element):
                return self._cast(show(value), value.dtype, dtype)
            case ir.Select(condition, then, otherwise) if may_evaluate_both_arms(expr):
                name, bits = self.type(dtype), self.type(_mask_type(dtype))
                body = f"return ({name})((mask & ({bits})a) | (~mask & ({bits})b));"
                helper = self._helper("select", dtype, f"{bits} mask, {name} a, {name} b", body)
                mask = self._mask(condition, _mask_type(dtype), show)
                return called(helper, mask, show(then), show(otherwise))
            case ir.Shuffle(vectors, chosen) if all(v.dtype.lanes > 1 for v in vectors):
                lanes = [f"v{n}[{i}]" for n, v in enumerate(vectors) for i in range(v.dtype.lanes)]
                stem = "_".join(
                    ["shuffle", *map(str, chosen), "of", *(suffix(v.dtype) for v in vectors)]
                )
                parameters = ", ".join(f"{self.type(v.dtype)} v{n}" for n, v in enumerate(vectors))
                helper = self._by_lanes(f"{stem}_as", dtype, parameters, [lanes[i] for i in chosen])
                return called(helper, *[show(vector) for vector in vectors])
            case ir.Call("bitwise_not", (value,)):
                return prefixed("~", show(value))
        return None

    def _binary(self, expr: ir.Binary, show: Print) -> Code | None:
        op, dtype, name = expr.op, expr.dtype, self.type(expr.dtype)
        if op in ir.DIVMODS or op in (Op.AND, Op.OR):
            return None
        left, right, pair = show(expr.left), show(expr.right), f"{name} a, {name} b"
        if op in (Op.MIN, Op.MAX):
            choice = f"a[i] {'<' if op is Op.MIN else '>'} b[i] ? a[i] : b[i]"
            loop = f"for (int i = 0; i < {dtype.lanes}; i++) result[i] = {choice};"
            helper = self._helper(op, dtype, pair, f"{name} result;", loop, "return result;")
            return called(helper, left, right)
        if dtype.kind == "int" and op in (Op.ADD, Op.SUB, Op.MUL, Op.SHL):
            unsigned = self.type(dtype._replace(kind="uint"))  # Signed lanes may not overflow.
            body = f"return ({name})(({unsigned})a {OPERATORS[op]} ({unsigned})b);"
            return called(self._helper(op, dtype, pair, body), left, right)
        return infix(left, OPERATORS[op], right)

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
            step = (
                source._replace(bits=source.bits // 2) if source.is_integer else _mask_type(source)
            )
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
            case ir.Binary(op, left, right) if has_vector_form(left.dtype.element):
                a, b = show(left), show(right)
                test = infix(a, OPERATORS[op], b)
                if op is Op.NE and left.dtype.is_float:
                    test = infix(infix(a, "<", b), "|", infix(a, ">", b))
                own = _mask_type(left.dtype)
                return self._cast(converted(self.type(own), test), own, dtype)
        ones = called("__builtin_convertvector", show(condition), self.type(dtype))
        return prefixed("-", ones)


def _mask_type(dtype: ir.DType) -> ir.DType:
    return ir.DType("int", dtype.bits, dtype.lanes)
