"""Short ways to write device code as TileLang prints it."""

from textwrap import dedent, indent


def pointer(name, offset=0, extent=1, dtype="float16"):
    return f'T.tvm_access_ptr(T.type_annotation("{dtype}"), {name}, {offset}, {extent}, 3)'


def device_function(body, threads=64):
    """Global `A` and `B`; `left` and `right`, 2,048 halves each, in one pool; and registers."""
    return f"""
@T.prim_func
def main_kernel(A: T.handle("float16", "global"), B: T.handle("float16", "global")):
    T.func_attr({{"calling_conv": 2, "tirx.noalias": True, "tl.non_restrict_params": []}})
    out = T.decl_buffer((4096,), "float16", data=B)
    bx = T.launch_thread("blockIdx.x", 1)
    buf_dyn_shmem = T.alloc_buffer((8192,), "uint8", scope="shared.dyn")
    left: T.handle("float16", "shared.dyn") = T.handle_add_byte_offset(buf_dyn_shmem.data, 0)
    right: T.handle("float16", "shared.dyn") = T.handle_add_byte_offset(buf_dyn_shmem.data, 4096)
    bars = T.alloc_buffer((2,), "uint64", scope="shared.barrier")
    regs = T.alloc_buffer((8,), "float16", scope="local")
    sums = T.alloc_buffer((32,), "float32", scope="local")
    tx = T.launch_thread("threadIdx.x", {threads})
    left_1 = T.decl_buffer((2048,), "float16", data=left, scope="shared.dyn")
    right_1 = T.decl_buffer((2048,), "float16", data=right, scope="shared.dyn")
{indent(dedent(body).strip(), "    ")}
"""
