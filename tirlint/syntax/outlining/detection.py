"""Which dialect a function is in. Snapshots mix releases' forms, so this goes by features."""

from __future__ import annotations

import re

from tirlint.syntax.dialects import Dialect

# Most runs need few of these patterns, so each is compiled on first use.
_CURRENT = (
    "s_tir", "sblock", ".Buffer(", "tirx", " range(", ".Broadcast(", ".int32()", ".int64()",
    ".Tensor(", ".Kernel(",
)  # fmt: skip
_REMARK = r"(?m)#(?! body$).*"
_OLD = (
    r"\.Buffer\[|\.var\(|\.buffer_decl\(|\.(?:load|store|ramp|broadcast|cast)\(|-> None:"
    r"|\.serial\((?![^\n]*annotations)|\) as \[|# body|\bty\.handle"
)
_OLDEST = r"\bty\.handle|\bfloor(?:div|mod)\(|\) as \[|\btir\.\w+\("
_PRIMFN = r"primfn\(|: u?int\d+, |@tir\.|\d\*\)[\w.]+\[|\bIterVar\(|\bPointer\(|\d[fi]\d\d?\b"
_TVM = r"attr \[|floor(?:div|mod)\(|\btvm_|\btir\.|PrimFunc\(|(?<![\w.+-])\d+[fh]\b|r_realize "
_HALIDE = (
    r"\bconsume |\.s\d+\.|\baligned\(|halide_|\bfunc [\w$]+ ?\(|\bgpu_[a-z]+<|\bpredicate \("
    r"|_f32\(|\$\d|\bfree |\.(?:extent|stride|min)\.\d|\] in [A-Z]"
)
_AFTER_05 = r"floor(?:div|mod)\(|\btir\.|PrimFunc\(|(?<![\w.])\d+(?:\.\d{1,5})?[fh]\b"
_TVM_ONLY = r"\blikely\(|\.(?:outer|inner|fused)\b|\d\.\d{6}h"
_DIVIDES = r"(?<![/*])/(?![/*])|%"

HALIDE_BOUNDS = (
    "A Halide loop's second number was read as its extent, as up to Halide 21. "
    "Later versions print the last value: use `--dialect halide-22` for those."
)
NOT_HALIDE = (
    "The text fits both TVM and Halide, and was read as TVM's, where `/` and `%` truncate. "
    "Use `--dialect halide` if they are Euclidean."
)
TRUNCATING_PERCENT = (
    "`%` was read as truncating, as TVM printed it before 0.8. "
    "Use `--dialect tvmscript-0.8` if the text was written by hand, where it floors."
)

Detected = tuple[Dialect, tuple[str, ...]]


def script_dialect(text: str, *, python: bool) -> Detected:
    text = re.sub(_REMARK, "", text)
    surely_old = "ty.handle" in text or ".Buffer[" in text
    if not surely_old and (
        any(feature in text for feature in _CURRENT) or not re.search(_OLD, text)
    ):
        return Dialect.TVMSCRIPT, ()
    if re.search(_OLDEST, text) and not python and "//" not in text and "truncmod(" not in text:
        return Dialect.TVMSCRIPT_07, (TRUNCATING_PERCENT,) if "%" in text else ()
    return Dialect.TVMSCRIPT_08, ()


def brace_dialect(text: str) -> Detected:
    code = re.sub(r'"[^"\n]*"|//(?! ?attr \[).*|/\*.*?\*/|\b0x[\da-f]+', "", text)
    if "primfn(" in code or (re.search(_PRIMFN, code) and not re.search(_HALIDE, code)):
        return Dialect.PRIMFN, ()
    tvm = re.search(_TVM, code)
    if not tvm and re.search(_HALIDE, code):
        return Dialect.HALIDE, (HALIDE_BOUNDS,)
    dialect = Dialect.CLIKE if re.search(_AFTER_05, code) else Dialect.CLIKE_05
    in_doubt = not tvm and not re.search(_TVM_ONLY, code) and re.search(_DIVIDES, code)
    return dialect, (NOT_HALIDE,) if in_doubt else ()
