"""Build a small Relax model with and without tirlint, compare the outputs, and time both.

Needs TVM 0.27 and tirlint in one Python:  python examples/relax_build.py
"""

import logging

import numpy as np
import tvm
from tvm import relax
from tvm.script import ir as I
from tvm.script import relax as R

import tirlint.tvm


@I.ir_module
class Upsampler:
    @R.function
    def main(
        image: R.Tensor((1, 16, 24, 24), "float32"), weight: R.Tensor((16, 8, 4, 4), "float32")
    ):
        with R.dataflow():
            doubled = R.nn.conv2d_transpose(image, weight, strides=[2, 2], padding=[1, 1, 1, 1])
            result = R.nn.relu(doubled)
            R.output(result)
        return result


def run(executable, inputs):
    """The model's output, and the median time of a run in milliseconds."""
    machine = relax.VirtualMachine(executable, tvm.cpu())
    timing = machine.time_evaluator("main", tvm.cpu(), number=3, repeat=9)(*inputs)
    return machine["main"](*inputs).numpy(), timing.median * 1000


def main():
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tirlint").setLevel(logging.INFO)
    random = np.random.default_rng(0)
    shapes = (1, 16, 24, 24), (16, 8, 4, 4)
    inputs = [tvm.runtime.tensor(random.standard_normal(s, dtype=np.float32)) for s in shapes]

    plain = tvm.compile(Upsampler, target="llvm")
    fixed = tvm.compile(Upsampler, target="llvm", tir_pipeline=tirlint.tvm.pipeline())

    (expected, before), (output, after) = run(plain, inputs), run(fixed, inputs)
    np.testing.assert_array_equal(output, expected)
    print(
        f"the same output: {before:.2f} ms, and {after:.2f} ms with tirlint ({before / after:.1f}x)"
    )


if __name__ == "__main__":
    main()
