"""A Relax module with two entry points, and a kernel that neither calls."""

MODULE = """\
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def dense(A: T.Buffer((256, 256), "float32"), W: T.Buffer((256, 256), "float32"), B: T.Buffer((256, 256), "float32")):
        T.func_attr({"tir.noalias": True})
        for i, j, k in T.grid(256, 256, 256):
            with T.block("B"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    B[vi, vj] = T.float32(0)
                B[vi, vj] = B[vi, vj] + A[vi, vk] * W[vk, vj]

    @T.prim_func(private=True)
    def relu(A: T.Buffer((256, 256), "float32"), B: T.Buffer((256, 256), "float32")):
        for i, j in T.grid(256, 256):
            B[i, j] = T.max(A[i, j], T.float32(0))

    @T.prim_func(private=True)
    def relu1(a: T.handle, b: T.handle):
        rows = T.int64()
        A = T.match_buffer(a, (rows, 256))
        B = T.match_buffer(b, (rows, 256))
        for i, j in T.grid(rows, 256):
            B[i, j] = T.max(A[i, j], T.float32(0))

    @T.prim_func(private=True)
    def spare(A: T.Buffer((4,), "float32")):
        for i in range(4):
            A[i] = T.float32(0)

    @R.function
    def decode(x: R.Tensor((256, 256), "float32"), w: R.Tensor((256, 256), "float32")):
        cls = Module
        a = R.call_tir(cls.relu, (x,), out_sinfo=R.Tensor((256, 256), "float32"))
        b = R.call_tir(cls.dense, (a, w), out_sinfo=R.Tensor((256, 256), "float32"))
        c = R.call_tir(cls.dense, (b, w), out_sinfo=R.Tensor((256, 256), "float32"))
        d = R.call_tir(cls.dense, (c, w), out_sinfo=R.Tensor((256, 256), "float32"))
        return d

    @R.function
    def prefill(x: R.Tensor(("n", 256), "float32")):
        n = T.int64()
        cls = Module
        a = R.call_tir(cls.relu1, (x,), out_sinfo=R.Tensor((n, 256), "float32"))
        b: R.Tensor((n * 2, 256), "float32") = R.concat((a, a))
        c = R.call_tir(cls.relu1, (b,), out_sinfo=R.Tensor((n * 2, 256), "float32"))
        return c
"""
