"""Time compiled kernels beside onnxruntime, on one thread. `optimize.py` runs this.

It reads a JSON list of races, and prints each one's best times in seconds as a line of JSON.
"""

from __future__ import annotations

import ctypes
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnx
import onnxruntime

ROUNDS, TURN_SECONDS = 5, 0.04


def peer(race: dict[str, Any], inputs: list[np.ndarray]) -> Callable[[], Any]:
    """The weights are constants, which onnxruntime packs before any timing."""
    make = onnx.helper
    first, last = (make.np_dtype_to_tensor_dtype(np.dtype(race["dtypes"][at])) for at in (0, -1))
    nodes = [
        make.make_node(race["operator"], ["X", "W"][: len(inputs)], ["S"], **race["attributes"]),
        make.make_node("Cast", ["S"], ["Y"], to=last),
    ]
    graph = make.make_graph(
        nodes,
        "race",
        [make.make_tensor_value_info("X", first, inputs[0].shape)],
        [make.make_tensor_value_info("Y", last, None)],
        [onnx.numpy_helper.from_array(weights, "W") for weights in inputs[1:]],
    )
    versions = [make.make_opsetid("", 17), make.make_opsetid("com.microsoft", 1)]
    model = make.make_model(graph, opset_imports=versions, ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return partial(session.run, None, {"X": inputs[0]})


def best_times(runs: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """They take turns, so that a change in the machine's speed touches all alike."""
    best = dict.fromkeys(runs, float("inf"))
    for _ in range(ROUNDS):
        for name, run in runs.items():
            if TURN_SECONDS * ROUNDS < best[name] < float("inf"):
                continue
            end = time.process_time() + TURN_SECONDS
            while (start := time.process_time()) < end:
                run()
                best[name] = min(best[name], time.process_time() - start)
    return best


def run_race(race: dict[str, Any]) -> dict[str, float]:
    random = np.random.default_rng(0)
    # Small whole numbers add up exactly in any order.
    *inputs, blank = (
        random.integers(-5, 6, shape).astype(dtype)
        for shape, dtype in zip(race["shapes"], race["dtypes"], strict=True)
    )
    outputs = {name: blank.copy() for name in race["libraries"]}
    runs: dict[str, Callable[[], Any]] = {}
    for name, path in race["libraries"].items():
        pointers = [ctypes.c_void_p(array.ctypes.data) for array in (*inputs, outputs[name])]
        runs[name] = partial(ctypes.CDLL(path).kernel, *pointers)
    runs["onnxruntime"] = peer(race, inputs)
    times = best_times(runs)
    (expected,) = runs["onnxruntime"]()
    for name, output in outputs.items():
        if not np.array_equal(output, expected):
            sys.exit(f"{race['title']}: {name}: the output is not onnxruntime's")
    return times


if __name__ == "__main__":
    print(json.dumps(onnxruntime.__version__), flush=True)
    for each in json.load(sys.stdin):
        print(json.dumps(run_race(each)), flush=True)
