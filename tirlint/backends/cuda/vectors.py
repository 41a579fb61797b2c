"""CUDA's vectors: one wide load or store, and arithmetic lane by lane."""

from __future__ import annotations

from tirlint import ir
from tirlint.analysis.gpu.warps import WIDEST_ACCESS_BYTES
from tirlint.backends.emitter.arithmetic import FLOAT16, Arithmetic
from tirlint.backends.emitter.code import Code, Level, Prelude, called, converted, prefixed, suffix
from tirlint.backends.emitter.extensions import has_vector_form
from tirlint.backends.emitter.vectors import Print, Vectors


class _CudaArithmetic(Arithmetic):
    def scalar_type(self, dtype: ir.DType) -> str:
        if dtype.element != FLOAT16:
            return super().scalar_type(dtype)
        self.prelude.define("__half", "#ifdef __CUDACC__\n#include <cuda_fp16.h>\n#endif")
        return "__half"

    def operation(self, op: ir.Op, left: Code, right: Code, dtype: ir.DType) -> Code:
        """Registers have 32 bits, and nvcc spends an instruction on each narrowing."""
        is_narrow_choice = op in (ir.Op.MIN, ir.Op.MAX) and dtype.is_integer and dtype.bits < 32
        return super().operation(op, left, right, ir.INT32 if is_narrow_choice else dtype)

    def aliasing_type(self, dtype: ir.DType) -> str:
        return self.memory_type(dtype)


class StructVectors(Vectors):
    def __init__(self) -> None:
        super().__init__(_CudaArithmetic(Prelude("static inline __host__ __device__")))

    def width(self, element: ir.DType) -> int:
        is_plain = has_vector_form(element) or element == FLOAT16
        return WIDEST_ACCESS_BYTES // element.bytes if is_plain else 1

    def type(self, dtype: ir.DType) -> str:
        name, lanes = suffix(dtype), f"{self.arithmetic.scalar_type(dtype)} lane[{dtype.lanes}];"
        alignment = min(
            WIDEST_ACCESS_BYTES, max(dtype.bytes & -dtype.bytes, 4 * (dtype.kind == "bfloat"))
        )
        return self.prelude.define(name, f"struct __align__({alignment}) {name} {{ {lanes} }};")

    def load(self, pointer: Code, dtype: ir.DType, aliased: bool) -> Code:
        return prefixed("*", converted(f"const {self.type(dtype)} *", pointer))

    def store(self, pointer: Code, value: Code, dtype: ir.DType, aliased: bool) -> Code:
        return Code(f"*{converted(f'{self.type(dtype)} *', pointer)} = {value}", Level.CONDITIONAL)

    def operation(self, expr: ir.Expr, show: Print) -> Code | None:
        return None

    def gathered(self, lanes: list[Code], dtype: ir.DType) -> Code:
        names, scalar = [f"a{i}" for i in range(dtype.lanes)], self.arithmetic.scalar_type(dtype)
        parameters = ", ".join(f"{scalar} {n}" for n in names)
        body = "return {{" + ", ".join(names) + "}};"
        helper = self.prelude.function(self.type(dtype), f"make_{suffix(dtype)}", parameters, body)
        return called(helper, *lanes)

    def lane(self, vector: Code, at: int, dtype: ir.DType) -> Code:
        return Code(f"{vector.at(Level.ATOM)}.lane[{at}]")
