"""A kernel's source must give what the device code that real TileLang makes of it gives."""

import json

import numpy as np
from support.sources import results
from support.tools import ROOT, run_with_tilelang

KERNELS = ROOT / "tests/support/tilelang_kernels.py"
INPUTS = {
    "linear": ("float16", {"A": (24, 64), "W": (32, 64), "bias": (32,)}),
    "ranges": ("float32", {"A": (6, 64)}),
    "prefixes": ("float32", {"A": (64,)}),
}


def test_source_traced_text_and_device_code_agree():
    """Small whole numbers, so that the order of a sum does not matter."""
    printed = json.loads(run_with_tilelang(KERNELS).splitlines()[-1])
    random = np.random.default_rng(0)
    assert printed.keys() == INPUTS.keys()
    for name, (dtype, shapes) in INPUTS.items():
        given = {key: random.integers(-4, 5, shape).astype(dtype) for key, shape in shapes.items()}
        source = results(KERNELS.read_text(), function=name, **given)["Out"]
        traced, device = printed[name]
        assert source.any()
        assert (results(traced, **given)["Out"] == source).all(), name
        given["Out"] = np.zeros_like(source)
        flat = {key: array.ravel() for key, array in given.items()}
        (out,) = (v for key, v in results(device, **flat).items() if key.startswith("Out"))
        assert (out == source.ravel()).all(), name
