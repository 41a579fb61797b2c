"""The names that TVMScript's parser defines, as found in TVM 0.25 and 0.27."""

from __future__ import annotations

from tirlint import ir
from tirlint.ir import Op, calls

_LANES = (1, 4, 8, 16, 32, 64)  # `T.int64x2` and its like are defined, but fail when they are used.
_WITH_VECTORS = frozenset({
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "float16", "float32", "float64", "float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn",
    "float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz", "float8_e4m3fn", "float8_e4m3fnuz",
    "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu",
})  # fmt: skip

BIT_CALLS = {
    Op.BITAND: "bitwise_and", Op.BITOR: "bitwise_or", Op.BITXOR: "bitwise_xor",
    Op.SHL: "shift_left", Op.SHR: "shift_right",
}  # fmt: skip
NODE_NAMES = {
    Op.ADD: "Add", Op.SUB: "Sub", Op.MUL: "Mul", Op.FLOORDIV: "FloorDiv", Op.FLOORMOD: "FloorMod",
    Op.LT: "LT", Op.LE: "LE", Op.GT: "GT", Op.GE: "GE", Op.EQ: "EQ", Op.NE: "NE",
}  # fmt: skip

TYPE_FIRST = frozenset({
    "reinterpret", "type_annotation", "call_extern", "call_pure_extern", "call_intrin",
    "call_llvm_intrin", "call_llvm_pure_intrin", "ptx_mma", "ptx_mma_sp", "ptx_ldmatrix",
    "ptx_cp_async", "mma_store", "mma_fill", "vectorlow", "vectorhigh", "vectorcombine",
})  # fmt: skip
"""The calls whose first argument is the type of their result."""

CALLS = calls.KNOWN - calls.MODELS - {"vector_reduce_add"} | {
    "address_of", "call_cpacked", "call_cpacked_lowered", "call_extern", "call_intrin",
    "call_llvm_intrin", "call_packed", "call_packed_lowered", "call_pure_extern", "dp4a",
    "handle_add_byte_offset", "lookup_param", "tvm_access_ptr", "tvm_bmma_sync", "tvm_call_cpacked",
    "tvm_call_cpacked_lowered", "tvm_call_packed", "tvm_call_packed_lowered", "tvm_fill_fragment",
    "tvm_global_barrier_kinit", "tvm_load_matrix_sync", "tvm_mma_sync", "tvm_stack_alloca",
    "tvm_stack_make_array", "tvm_stack_make_shape", "tvm_store_matrix_sync", "tvm_struct_get",
    "tvm_struct_set", "tvm_thread_allreduce", "tvm_thread_invariant", "tvm_throw_last_error",
    "tvm_tuple", "undef", "vectorcombine", "vectorhigh", "vectorlow", "vscale",
    "TVMBackendAllocWorkspace", "TVMBackendFreeWorkspace",
}  # fmt: skip
"""The calls of older dialects that can still be written."""


def has_constructor(dtype: ir.DType) -> bool:
    """Whether `T.<dtype>` works, as an annotation and as a call."""
    if str(dtype.element) in _WITH_VECTORS:
        return dtype.lanes in _LANES
    return str(dtype) in ("bfloat16", "bool", "handle")
