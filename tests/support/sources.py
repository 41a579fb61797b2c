"""Short ways to write a kernel in a Python file, and to ask what it does."""

from textwrap import dedent, indent

import numpy as np

from tirlint import syntax
from tirlint.backends import interpreter, runners
from tirlint.backends.execution import Inputs, bind
from tirlint.elaboration import executable
from tirlint.jobs.checking import CHECK
from tirlint.jobs.stats import STATS
from tirlint.settings import Settings

TVM = "from tvm.script import tirx as T\n"
TILELANG = "import tilelang\nimport tilelang.language as T\n"


def _function(parameters, body):
    return f"@T.prim_func\ndef main({', '.join(parameters)}):\n{indent(body, '    ')}\n"


def tvm_source(body, around="", **shapes):
    """A file with `around` above a kernel whose int32 parameters are the keywords."""
    parameters = (f'{name}: T.Buffer({shape}, "int32")' for name, shape in shapes.items())
    return TVM + dedent(around) + "\n" + _function(parameters, dedent(body).strip())


def tilelang_source(body, around="", launch="1, threads=32", dtype="int32", **shapes):
    """Likewise, with `body` inside `T.Kernel(launch)`, whose block is `bx`."""
    parameters = (f'{name}: T.Tensor({shape}, "{dtype}")' for name, shape in shapes.items())
    kernel = f"with T.Kernel({launch}) as bx:\n{indent(dedent(body).strip(), '    ')}"
    return TILELANG + dedent(around) + "\n" + _function(parameters, kernel)


def outcome_of(text, backend="interp", function=None, **values):
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    inputs = Inputs(arrays, {name: values[name] for name in values.keys() - arrays.keys()})
    (unit,) = (unit for unit in syntax.outline(text).units if function in (None, unit.name))
    runnable = runners.runnable(executable(unit, inputs.symbols, inputs.types))
    binding = bind(runnable, inputs, partial=True)
    if backend == "interp":
        return interpreter.run(binding)
    return runners.run(binding, backend, runners.RunOptions())


def results(text, backend="interp", **values):
    """The buffers by name, after a run that must not fault. Those not given start as zeros."""
    outcome = outcome_of(text, backend, **values)
    assert outcome.fault is None, outcome.fault
    return outcome.outputs


def checked(text, *select, **sizes):
    return CHECK.on_text(text, Settings(select=select, sizes=sizes))


def counted(text, **sizes):
    (stats,) = STATS.on_text(text, Settings(sizes=sizes))
    return stats
