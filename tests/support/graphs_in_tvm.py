"""What is done across kernels, for a Python that has TVM. `tests/tvm/test_build.py` runs these."""

from dataclasses import replace

import numpy as np
import pytest
import tvm
from support.builds_in_tvm import TensorType, log, model, whole
from tvm import relax, te

import tirlint.tvm
from tirlint.jobs.optimizing import OPTIMIZE
from tirlint.tvm.relax import kernel_calls, shape_of, tensor_of

pytestmark = pytest.mark.filterwarnings("error::tirlint.tvm.ReadBackWarning")
op, const = relax.op, relax.const


@tvm.ir.instrument.pass_instrument
class Optimizing:
    def run_before_pass(self, module, info):
        if info.name == "tirlint.Optimize":
            self.before = module.clone()

    def run_after_pass(self, module, info):
        if info.name == "tirlint.Optimize":
            self.after = module.clone()


def outputs(executable, arrays):
    result = relax.VirtualMachine(executable, tvm.cpu())["main"](*map(tvm.runtime.tensor, arrays))
    return [x.numpy() for x in ([result] if isinstance(result, tvm.runtime.Tensor) else result)]


def built(module, *inputs):
    """The module before and after its kernels are optimized. It must give TVM's own outputs."""
    seen, text = Optimizing(), module.script()
    with tvm.transform.PassContext(instruments=[seen]):
        ours = tirlint.tvm.compile(module, "llvm")
    assert module.script() == text
    plain = tvm.compile(module, "llvm")
    for arrays in inputs:
        for got, wanted in zip(outputs(ours, arrays), outputs(plain, arrays), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)
    return seen


def constants(call):
    return [tensor_of(call.inputs[at]) for at in call.constant]


PACKING = """
@T.prim_func(s_tir=True, private=True)
def dense(X: T.Buffer((4, 6), "float32"), W: T.Buffer((6, 5), "float32"), Y: T.Buffer((4, 5), "float32")):
    with T.sblock("root"):
        P = T.sblock_alloc_buffer((8, 6))
        P_flat = T.decl_buffer((48,), data=P.data)
        for j in T.parallel(8):
            for k in range(6):
                P_flat[j * 6 + k] = T.if_then_else(j < 5, W[k, j], T.float32(0))
        for i, j in T.grid(4, 5):
            Y[i, j] = T.float32(0)
            for k in range(6):
                Y[i, j] = Y[i, j] + X[i, k] * P_flat[j * 6 + k]
"""


def unscheduled(unit, _):
    return OPTIMIZE.abandoned(unit)


def test_weights_are_packed_in_the_build_and_a_parameter_is_not(monkeypatch):
    first, second = const(whole(6, 5)), const(whole(6, 5))

    def compute(builder, x, given):
        dense = builder.add_func(tvm.script.from_source(PACKING), "dense")
        result = TensorType((4, 5), "float32")
        pairs = (x, first), (x, given), (x, second), (builder.emit(x * x), first)
        return relax.Tuple([builder.emit(relax.call_tir(dense, pair, result)) for pair in pairs])

    idle = replace(OPTIMIZE, name="idle", on_unit=unscheduled)
    monkeypatch.setattr(tirlint.tvm.passes, "knowing", lambda _: idle)
    module = model(compute, (4, 6), (6, 5))
    with log() as lines:
        seen = built(module, [whole(4, 6), whole(6, 5)])
    assert sum("done in the build" in line for line in lines) == 1
    one, free, other, again = (c for c in kernel_calls(seen.after) if "dense" in c.name)
    assert one.name == other.name == again.name != free.name and not free.constant
    for call, weights in ((one, first), (other, second)):
        expected = np.pad(tensor_of(weights).numpy().T, [(0, 3), (0, 0)])
        np.testing.assert_array_equal([each.numpy() for each in constants(call)], [expected])
    assert constants(one)[0].same_as(constants(again)[0])


def shapes(module):
    return [
        tuple(int(size) if isinstance(size, tvm.tirx.IntImm) else None for size in shape_of(result))
        for call in kernel_calls(module)
        for result in call.results
    ]


def conv(x, *shape, **options):
    return op.nn.conv2d(x, const(whole(*shape) / 4), padding=shape[-1] // 2, **options)


def test_a_network_of_any_batch_runs_channels_last_between_its_borders():
    def compute(builder, image):
        x = builder.emit(op.nn.max_pool2d(op.nn.relu(conv(image, 6, 3, 3, 3)), 2, 2))
        halves = builder.emit(op.split(x, 2, axis=1))
        spread = conv(halves[0], 3, 1, 3, 3, groups=3)
        x = builder.emit(conv(op.concat([spread, halves[1]], axis=1), 7, 6, 1, 1))
        x = builder.emit(op.image.resize2d(x, (8, 10), method="nearest_neighbor"))
        shown = builder.emit(conv(x, 2, 7, 1, 1))
        return relax.Tuple([shown, builder.emit(conv(shown, 9, 2, 1, 1))])

    module = model(compute, (te.var("batch", "int64"), 3, 8, 10))
    *between, shown, last = shapes(built(module, [whole(1, 3, 8, 10)], [whole(3, 3, 8, 10)]).before)
    assert [shown, last] == [(None, 2, 8, 10), (None, 9, 8, 10)]
    assert {shape[1:3] for shape in between} == {(8, 10), (4, 5)} and len(between) >= 6


def test_calls_of_one_kernel_may_differ_in_layout_at_any_image_size():
    shared = const(whole(4, 4, 3, 3) / 4)

    def compute(builder, x):
        for _ in range(3):
            x = builder.emit(op.nn.conv2d(x, shared, padding=1))
        return op.nn.max_pool2d(builder.emit(conv(x, 5, 4, 3, 3, strides=2)), 2, 2)

    module = model(compute, (1, 4, te.var("rows", "int64"), 6))
    seen = built(module, [whole(1, 4, 7, 6)], [whole(1, 4, 12, 6)])
    assert shapes(seen.before) == [*[(1, None, 6, 4)] * 3, (1, None, 3, 5), (1, 5, None, 1)]
    first, second, third, *_ = (call.name for call in kernel_calls(seen.before))
    assert first != second == third


def test_a_tensor_that_a_reshape_reads_keeps_its_layout():
    def compute(_, x):
        return op.exp(op.matmul(op.reshape(conv(conv(x, 5, 3, 3, 3), 2, 5, 3, 3), (2, 24)), ones))

    ones = const(np.full((24, 3), 0.01, "float32"))
    seen = built(model(compute, (1, 3, 4, 6)), [whole(1, 3, 4, 6)])
    assert shapes(seen.before) == [(1, 4, 6, 5), (1, 2, 4, 6), (2, 3)]


def test_a_norm_is_one_kernel_and_transposes_join_their_products():
    def compute(builder, x):
        centered = builder.emit(x - op.mean(x, axis=-1, keepdims=True))
        spread = op.sqrt(op.mean(centered * centered, axis=-1, keepdims=True) + const(0.1))
        x = builder.emit(centered / spread)
        scores = op.matmul(op.permute_dims(x, (1, 0, 2)), op.permute_dims(x, (1, 2, 0)))
        return op.permute_dims(scores, (1, 0, 2))

    module = model(compute, (te.var("length", "int64"), 2, 8))
    seen = built(module, [whole(1, 2, 8)], [whole(5, 2, 8)])
    assert shapes(seen.before) == [(None, 2, 8), (None, 2, None)]


def unpacked(words, scales):
    def value(row, column):
        word = words[row, column // 8] >> (column % 8 * 4).astype("uint32")
        nibble = word & tvm.tirx.const(15, "uint32")
        return (nibble.astype("float32") - 7) * scales[row, column // 32]

    return te.compute((words.shape[0], words.shape[1] * 8), value)


@pytest.mark.parametrize("kind", ["int4", "int8", "float16"])
def test_narrow_weights_stay_narrow_in_each_product_that_shares_them(kind):
    def weights(builder):
        if kind == "int4":
            words = np.random.default_rng(0).integers(0, 2**32, (192, 24), "uint32")
            return builder.call_te(unpacked, const(words), const(whole(192, 6) / 8))
        wide = op.astype(const(whole(192, 192).astype(kind)), "float32")
        return wide * op.repeat(const(whole(192, 6) / 8), 32, axis=1) if kind == "int8" else wide

    def compute(builder, x):
        matrix = builder.emit(op.permute_dims(builder.emit(weights(builder))))
        return op.matmul(op.matmul(x, matrix), matrix)

    calls = kernel_calls(built(model(compute, (1, 192)), [whole(1, 192)]).after)
    assert len(calls) == 2
    for call in calls:
        sizes = [tensor.numpy().nbytes for tensor in constants(call)]
        assert 0 < sum(sizes) <= 192 * 192 * 2


def test_a_table_that_is_also_looked_up_stays_narrow_in_its_product():
    def compute(builder, x):
        table = builder.emit(op.astype(const(whole(256, 128).astype("int8")), "float32"))
        rows = op.take(table, op.astype(op.abs(x), "int32"), axis=0)
        return op.matmul(rows, op.permute_dims(table))

    *_, product = kernel_calls(built(model(compute, (3,)), [whole(3)]).after)
    assert [str(tensor.dtype) for tensor in constants(product)] == ["int8"]


OVERWRITING = """
@I.ir_module
class Module:
    @T.prim_func(s_tir=True, private=True)
    def clear(A: T.Buffer((T.int64(4), T.int64(6)), "float32")):
        for i, j in T.grid(4, 6):
            with T.sblock("clear"):
                vi, vj = T.axis.remap("SS", [i, j])
                A[vi, vj] = T.float32(1)

    @R.function
    def main(x: R.Tensor((4, 6), "float32"), flag: R.Tensor((), "bool")):
        y = R.add(x, x)
        before = R.exp(y)
        after = R.call_tir_inplace(Module.clear, (y,), [0], R.Tensor((4, 6), "float32"))
        total = R.add(before, after)
        if flag:
            result = R.exp(R.negative(total))
        else:
            result = total
        return result
"""


def test_nothing_is_merged_across_a_call_that_overwrites_and_branches_are_merged_inside():
    inputs = ([whole(4, 6) / 4, np.array(flag)] for flag in (True, False))
    seen = built(tvm.script.from_source(OVERWRITING), *inputs)
    names = [call.name for call in kernel_calls(seen.before)]
    assert names == ["add", "tir_exp", "add", "fused_tir_negative_tir_exp"]
