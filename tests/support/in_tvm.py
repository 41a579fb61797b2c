"""Runs in a Python that has TVM: `in_tvm.py JOB ARGUMENT...` prints its result as JSON."""

import json
import sys
import warnings
from unittest import mock

import numpy as np
import tvm
import tvm.script

import tirlint.tvm


def parsed(path):
    with open(path) as file:
        return tvm.IRModule(
            {"main": tvm.script.from_source(file.read()).with_attr("global_symbol", "main")}
        )


def outputs(executable, arguments):
    values = [
        tvm.runtime.tensor(np.array(each[0], each[1])) if isinstance(each, list) else each
        for each in arguments
    ]
    executable["main"](*values)
    return [value.numpy().tolist() for value in values if hasattr(value, "numpy")]


def run(*paths):
    """Standard input holds each file's arguments: numbers, or values with their type."""
    pairs = zip(paths, json.load(sys.stdin), strict=True)
    return [outputs(tvm.compile(parsed(path), target="llvm"), given) for path, given in pairs]


def build(path, folder):
    module, arguments = parsed(path), json.load(sys.stdin)
    fixed = tirlint.tvm.fix_pass()(module)
    plain, watched = tirlint.tvm.Blame(), tirlint.tvm.Blame()
    with tvm.transform.PassContext(instruments=[plain, tvm.ir.instrument.DumpIR(folder)]):
        before = tvm.compile(module, target="llvm")
    with tvm.transform.PassContext(instruments=[watched]):
        piped = tvm.compile(module, target="llvm", tir_pipeline=tirlint.tvm.pipeline())
    with (
        mock.patch("tvm.script.from_source", side_effect=ValueError("no such form")),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        kept = tirlint.tvm.fix_pass()(module)
    return {
        "original": module.script(),
        "fixed": fixed.script(),
        "kept": kept.script(),
        "warnings": [str(warning.message) for warning in caught],
        "outputs": [
            outputs(each, arguments) for each in (before, tvm.compile(fixed, "llvm"), piped)
        ],
        "blame": [
            [[each.finding.rule, each.introduced_by, each.removed_by] for each in found.findings()]
            for found in (plain, watched)
        ],
    }


def dump(path, folder):
    with tvm.transform.PassContext(instruments=[tvm.ir.instrument.DumpIR(folder)]):
        built = tvm.compile(parsed(path), target="llvm")
    return outputs(built, json.load(sys.stdin))


if __name__ == "__main__":
    job = {"run": run, "build": build, "dump": dump}[sys.argv[1]]
    print(json.dumps(job(*sys.argv[2:])))
