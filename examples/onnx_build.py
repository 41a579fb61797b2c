"""Build an ONNX model with tirlint, compare its output with onnxruntime's, and time both.

Needs TVM, onnx, onnxruntime, huggingface_hub and tirlint in one Python:

    python examples/onnx_build.py    # Downloads all-MiniLM-L6-v2 (90 MB), for 128 tokens.
    python examples/onnx_build.py model.onnx --shape 1 3 224 224
"""

import argparse
import logging
import os
import time
import timeit

import numpy as np
import onnx
import onnxruntime
import tvm
from tvm.relax.frontend.onnx import from_onnx

import tirlint.tvm


def options():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", help="an ONNX file; all-MiniLM-L6-v2 by default")
    parser.add_argument(
        "--shape", type=int, nargs="+", default=[1, 128], help="of each input that has open sizes"
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--verbose", action="store_true", help="say what became of each kernel")
    return parser.parse_args()


def minilm():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def bind_sizes(model, shape):
    """A kernel with a symbolic size is not rescheduled, so every size gets a number."""
    for each in model.graph.input:
        dimensions = each.type.tensor_type.shape.dim
        if all(dimension.dim_value for dimension in dimensions):
            continue
        if len(dimensions) != len(shape):
            raise SystemExit(f"give --shape the {len(dimensions)} sizes of `{each.name}`")
        for dimension, size in zip(dimensions, shape, strict=True):
            dimension.dim_value = size


def random_input(random, given):
    if given.name == "input_ids":
        return random.integers(1000, 20_000, given.shape)
    if "int64" in given.type:  # A mask, or the number of a segment.
        return np.ones(given.shape, "int64")
    return random.standard_normal(given.shape, "float32")


def milliseconds(run):
    return min(timeit.repeat(run, number=1, repeat=30)) * 1000


def main():
    given = options()
    os.environ["TVM_NUM_THREADS"] = str(given.threads)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tirlint").setLevel(logging.INFO if given.verbose else logging.WARNING)
    model = onnx.load(given.model or minilm())
    bind_sizes(model, given.shape)

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = given.threads
    peer = onnxruntime.InferenceSession(model.SerializeToString(), settings)

    target = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}
    start = time.perf_counter()
    executable = tirlint.tvm.compile(from_onnx(model), target)
    print(f"built for {target['mcpu']} in {time.perf_counter() - start:.0f} s")
    ours = tvm.relax.VirtualMachine(executable, tvm.cpu())["main"]

    random = np.random.default_rng(0)
    inputs = {each.name: random_input(random, each) for each in peer.get_inputs()}
    tensors = [tvm.runtime.tensor(array) for array in inputs.values()]
    expected, outputs = peer.run(None, inputs), ours(*tensors)
    for output, wanted in zip(outputs if len(expected) > 1 else [outputs], expected, strict=True):
        np.testing.assert_allclose(output.numpy(), wanted, atol=1e-4 * np.abs(wanted).max())

    mine, theirs = (
        milliseconds(lambda: ours(*tensors)),
        milliseconds(lambda: peer.run(None, inputs)),
    )
    print(
        f"the same output: {mine:.2f} ms, and {theirs:.2f} ms in onnxruntime ({mine / theirs:.2f}x)"
    )


if __name__ == "__main__":
    main()
