"""Running kernels in the checking interpreter."""

import numpy as np

from tirlint import syntax
from tirlint.backends import interpreter
from tirlint.backends.execution import Inputs, bind
from tirlint.elaboration.storages import with_storages_found
from tirlint.jobs.verification import verify, versions
from tirlint.settings import Settings
from tirlint.workspace.files import SourceFile


def bound(text, **values):
    """The text's one function with these arrays and symbols. Other buffers start as zeros."""
    arrays = {name: value for name, value in values.items() if isinstance(value, np.ndarray)}
    inputs = Inputs(arrays, {name: values[name] for name in values.keys() - arrays.keys()})
    (unit,) = syntax.outline(text).units
    return bind(with_storages_found(unit, syntax.read(unit, inputs.types)), inputs, partial=True)


def interpret(text, **values):
    """The buffers by name, after a run that must not fault."""
    outcome = interpreter.run(bound(text, **values))
    assert outcome.fault is None, outcome.fault
    return outcome.outputs


def fault_of(text, **values):
    return interpreter.run(bound(text, **values)).fault


def verified(old_text, new_text, *, strict_float=False, backend="auto", **sizes):
    """The `Verification` of two texts of one function each."""
    settings = Settings(sizes=sizes, strict_float=strict_float)
    files = SourceFile("old.tir", old_text), SourceFile("new.tir", new_text)
    ((old, new),) = versions(*files, settings)
    return verify(old, new, settings, backend=backend)


def assert_same_results(old_text, new_text, *, strict_float=False, **sizes):
    """Both versions agree in the interpreter on seeded random inputs, and NEW does not fault.

    A symbol with no size here is tried at 0, 1 and around each tile.
    """
    failure = verified(
        old_text, new_text, strict_float=strict_float, backend="interp", **sizes
    ).failure
    assert failure is None, f"{failure}\n{new_text}"
