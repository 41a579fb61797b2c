"""Reads calls, giving each operation one form whatever its spelling."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from tirlint import ir
from tirlint.ir import Op, build, calls, shuffles
from tirlint.ir.tiles import ROOT_BLOCK
from tirlint.syntax.dialects import Dialect, Family
from tirlint.syntax.parsing.nodes import Arguments, NotUnderstood, Term, without_suffix
from tirlint.syntax.reading.context import Context
from tirlint.syntax.reading.conversions import converted, matched, textless
from tirlint.syntax.reading.inference import Unknown
from tirlint.syntax.reading.values import literals, vectors
from tirlint.syntax.reading.values.call_sites import CallSite
from tirlint.syntax.reading.values.expressions import ExpressionReader
from tirlint.syntax.vocabulary import BIT_CALLS, CALLS, NODE_NAMES, TYPE_FIRST

_OPERATORS = {
    **{name: op for op, name in (NODE_NAMES | BIT_CALLS).items()},
    "min": Op.MIN, "Min": Op.MIN, "max": Op.MAX, "Max": Op.MAX,
    "And": Op.AND, "Or": Op.OR, "all": Op.AND, "any": Op.OR,
    "Div": Op.TRUNCDIV, "div": Op.TRUNCDIV, "truncdiv": Op.TRUNCDIV,
    "Mod": Op.TRUNCMOD, "truncmod": Op.TRUNCMOD,
    "floordiv": Op.FLOORDIV, "indexdiv": Op.FLOORDIV,
    "floormod": Op.FLOORMOD, "indexmod": Op.FLOORMOD,
    "BitwiseAnd": Op.BITAND, "BitwiseOr": Op.BITOR, "BitwiseXor": Op.BITXOR,
    "LShift": Op.SHL, "RShift": Op.SHR,
}  # fmt: skip
_RESPELLED = {
    "tvm_if_then_else": "if_then_else", "Select": "select", "Ramp": "ramp", "Cast": "cast",
    "Broadcast": "broadcast", "Shuffle": "shuffle", "power": "pow", "Let": "let",
    "likely_if_innermost": "likely", "tvm_address_of": "address_of", "sync_threads": "barrier",
    "gpu_thread_barrier": "barrier", "is_nan": "isnan", "is_inf": "isinf", "is_finite": "isfinite",
    "BitwiseNot": "bitwise_not",
}  # fmt: skip
_PYTHON_BUILTINS = frozenset({"min", "max", "abs", "float"})
_NOT_VALUES = frozenset({
    "target", "Target", "comm_reducer", "iter_var", "IterVar", "index_map", "Range", "buffer",
})  # fmt: skip
_KEYWORDS = frozenset({"value", "expr", "where", "var", "index", "predicate"})
_TAKE_A_NAME_FIRST = ("call_packed", "call_cpacked", "tvm_call_packed", "call_ffi_kernel")
_TESTS = frozenset({"isnan", "isinf", "isfinite", "isnullptr"})
_GIVE_HANDLES = frozenset({
    "address_of", "tvm_access_ptr", "access_ptr", "handle_add_byte_offset", "tvm_stack_alloca",
    "tvm_stack_make_array", "tvm_stack_make_shape", "tvm_tuple", "TVMBackendAllocWorkspace",
})  # fmt: skip
_LIKE_THE_FIRST = calls.MATH | {
    "likely", "bitwise_not", "popcount", "q_multiply_shift", "q_multiply_shift_per_axis",
}  # fmt: skip
_GIVES_AN_INDEX = re.compile(
    r"(cluster|cta|warpgroup|warp|thread|lane)_id(_in_\w+)?|get_(block|thread)_binding"
)
_DEVICE_ARITHMETIC = re.compile(
    r"(abs|add|sub|mul|fma|max|min)2|(max|min)2?_nan|ieee_\w+|warp_reduce_\w+|pow_of_int"
    r"|__(cos|exp|exp10|ldg|log|log10|log2|sin|tan)"
)
_DEVICE_TYPES = {
    **dict.fromkeys(("activemask", "ballot", "ballot_sync"), "uint64"),
    **dict.fromkeys(("ldg32", "lds32"), "uint32"),
    **dict.fromkeys(("ldg64", "lds64"), "uint32x2"),
    **dict.fromkeys(("ldg128", "lds128"), "uint32x4"),
}
_HALIDE_MATH = re.compile(r"(\w+)_f(16|32|64)")
_GONE_IN_0_24 = re.compile(r"(?m)^[^#\n]*\.(?:(?:block|allocate|realize|LetStmt)\(|Buffer\[)")
_NEW_IN_0_24 = re.compile(r"s_tir|sblock|tirx")
_OLD_KEY = re.compile(r'(?m)^[^#\n]*"tir\.')
_TILELANG = re.compile(ROOT_BLOCK)
_UNFLATTENED = re.compile(r"\)(?:\.value\[\d+\])? =(?!=)")


def read_call(reader: ExpressionReader, term: Term, stated: ir.DType | None) -> ir.Expr:
    context, name = reader.context, term.text
    if name == "T.int64" and (literal := _wide_literal(term)):
        return literal
    if context.family is not Family.SCRIPT:
        name = name.removeprefix("@").removeprefix("tir.")
    elif operation := context.operation(term):
        name = operation
    elif name in context.unit.shadowed:
        return _unknown(reader, term)
    elif (number := reader.python.value(term)) is not None:
        return literals.bare(number, term.span)
    elif name not in _PYTHON_BUILTINS and (method := _method(reader, term)):
        return method
    if (dtype := ir.dtype_named(name)) and len(term.parts) == 2 and dtype != ir.HANDLE:
        return _typed(reader, term, term.parts[1], dtype)
    if not name:
        raise NotUnderstood(f"`{context.source(term.parts[0])[:40]}` cannot be called")
    call = CallSite(reader, term, _RESPELLED.get(name, name), stated)
    if call.name in _OPERATORS:
        return _operator(call)
    if call.name in _NOT_VALUES or dtype == ir.HANDLE:
        return reader.opaque(term)
    special = _SPECIAL.get(call.name)
    if context.family is Family.SCRIPT and call.name == "barrier" and term.parts[1:]:
        call.name, special = name, None  # It waits for some threads only.
    interpreted = call.name in _LIKE_THE_FIRST or special not in (None, _opaque, _reduce)
    if interpreted and call.keywords.keys() - _KEYWORDS:
        return _unknown(reader, term)
    if call.name == "round" and _rounds_away(context):
        call.name = "round_away"
    if special is None and context.family is not Family.SCRIPT:
        special = _brace_form(call)
    return (special or _generic)(call)


def _wide_literal(term: Term) -> ir.Const | None:
    """`T.int64(8)` is most of a dump's calls, so it takes a short way."""
    digits = term.parts[-1]
    plain = len(term.parts) == 2 and digits.type == "NUMBER" and digits.text.isdecimal()
    short = plain and len(digits.text) < 19
    return ir.Const(int(digits.text), ir.INT64, span=term.span) if short else None


def _unknown(reader: ExpressionReader, term: Term) -> ir.Expr:
    """A call that may do anything, although its name is that of one that is known."""
    args = (ir.Text(reader.context.source(term), True), *reader.mentions(term))
    call = CallSite(reader, replace(term, parts=()), "opaque", None)  # The text holds its keywords.
    return _untyped(call, args, ir.INT32)


def _rounds_away(context: Context) -> bool:
    """Whether the text is from before TVM 0.24, when `round` took a tie away from zero."""
    if context.family is not Family.SCRIPT:
        return context.family is not Family.HALIDE
    if context.matches(_GONE_IN_0_24):
        return True
    dated = context.dialect is not Dialect.TVMSCRIPT or context.matches(_OLD_KEY)
    return dated and not context.unit.python and not context.matches(_NEW_IN_0_24)


def _method(reader: ExpressionReader, term: Term) -> ir.Expr | None:
    """A call in TVMScript that is not reached through the alias."""
    owner, _, method = term.text.rpartition(".")
    head = term.parts[0]
    if method == "vload":
        return _vload(reader, term, replace(head, text=owner))
    if method == "access_ptr":
        return reader.opaque(term, "access_ptr")
    converts = head.type == "attribute" and head.text == "astype" and len(term.parts) == 2
    if converts and (wanted := reader.dtype(term.parts[1])):
        return _converted(reader, reader.read(head.parts[0]), wanted, term)
    if reader.context.unit.python or reader.context.lookup(replace(head, text=owner)):
        called = reader.context.source(head)[:40]
        raise NotUnderstood(f"`{called}` is Python, and may stand for anything")
    return None


def _vload(reader: ExpressionReader, term: Term, named: Term) -> ir.Expr:
    """A type with more lanes than the element's takes those that follow it in the row."""
    arguments = Arguments(term)
    load = reader.access.element(named, arguments.need("begin", 0).items, term.span)
    if (stated := arguments.get("dtype", 1)) and (dtype := reader.dtype(stated)) != load.dtype:
        if dtype is None or dtype.element != load.dtype or not load.indices:
            raise NotUnderstood("`vload` changes the type")
        *row, first = load.indices
        load = reader.access.load(load.buffer, (*row, build.ramp(first, 1, dtype.lanes)), term.span)
        reader.context.keep(term)
    return reader.access.with_mask(load, arguments.get("predicate"), term.span)


def _typed(reader: ExpressionReader, term: Term, operand: Term, dtype: ir.DType) -> ir.Expr:
    """`T.int8(3)` is a literal, and `T.int8(x)` or `int8(x)` a cast."""
    if reader.context.family is Family.SCRIPT and dtype.lanes == 1:
        negative = (operand.type, operand.text) == ("unary", "-")
        digits = operand.parts[0] if negative else operand
        if digits.type in ("NUMBER", "STRING"):
            value = literals.value_of(digits.text)
            value = -(float(value) if dtype.is_float else value) if negative else value
            if dtype.is_float or dtype.limits[0] <= value <= dtype.limits[1]:
                return literals.typed(value, dtype, term.span)
        elif (number := reader.python.value(operand)) is not None:
            return literals.typed(number, dtype, term.span)
    return _converted(reader, reader.read(operand), dtype, term)


def _immediate(call: CallSite) -> ir.Expr:
    named, value = call.exactly(2)
    if (dtype := call.reader.dtype(named)) is None:
        raise NotUnderstood(f"the type of this `{call.name}` is not known")
    return _typed(call.reader, call.term, value, dtype)


def _converted(reader: ExpressionReader, value: ir.Expr, dtype: ir.DType, term: Term) -> ir.Expr:
    if not dtype.is_float:
        reader.context.inference.depends_on(value)
    if dtype.lanes in (1, value.dtype.lanes):
        return ir.Cast(value, dtype.with_lanes(value.dtype.lanes), span=term.span)
    return replace(converted(value, dtype), span=term.span)


def _cast(call: CallSite) -> ir.Expr:
    type_first = call.context.family is not Family.SCRIPT or call.term.text.endswith("Cast")
    named = call.type_keyword or call.need("dtype", 0 if type_first else 1)
    operand = call.need("value", 1 if type_first and not call.type_keyword else 0)
    value = call.reader.read(operand)
    if dtype := call.reader.dtype(named):
        folds = call.context.dialect is Dialect.TVMSCRIPT and not type_first and dtype.lanes == 1
        if folds and type(value) is ir.Const and value.dtype.is_float and dtype.is_float:
            return literals.typed(value.value, dtype, call.span)
        return _converted(call.reader, value, dtype, call.term)
    call.context.inference.depends_on(value)
    return _untyped(call, (value, call.reader.opaque(named)), ir.FLOAT32)  # The type is captured.


def _operator(call: CallSite) -> ir.Expr:
    values = call.values()
    if call.keywords or len(values) < 2:
        return call.reader.opaque(call.term, call.name, ir.FLOAT32)  # A reduction over axes.
    if len(values) == 2 and call.name.startswith(("bitwise_", "shift_")):
        values = [*call.reader.adopted(_OPERATORS[call.name], call.positional, *values)]
    result = values[0]
    for value in values[1:]:
        span = call.span if value is values[-1] else None
        result = call.reader.combine(_OPERATORS[call.name], result, value, span)
    return result


def _ceildiv(call: CallSite) -> ir.Expr:
    dividend, divisor = matched(*call.reader.integers(call.exactly(2)))
    rounded = build.add(dividend, build.sub(textless(divisor), 1))
    if type(rounded) is ir.Const and build.int_value(divisor):  # TVM folds it at once.
        return replace(build.floordiv(rounded, divisor), span=call.span)
    return call.reader.combine(Op.FLOORDIV, rounded, divisor, call.span)


def _select(call: CallSite) -> ir.Expr:
    return call.reader.select(call.exactly(3), call.span, lazy=call.name == "if_then_else")


def _not(call: CallSite) -> ir.Expr:
    condition = call.reader.condition(call.exactly(1)[0])
    return ir.Not(condition, condition.dtype, span=call.span)


def _let(call: CallSite) -> ir.Expr:
    if (where := call.get("where", 1)) is not None and where.type == "dict":
        if len(where.parts) != 1 or len(where.parts[0].parts) != 2:
            raise NotUnderstood("`Let` binds exactly one name")
        target, value = where.parts[0].parts
        return call.reader.let_in(target, value, call.need("expr", 0), call.span)
    target, value, body = call.exactly(3)
    return call.reader.let_in(target, value, body, call.span)


def _load(call: CallSite) -> ir.Expr:
    reader = call.reader
    if call.context.family is not Family.SCRIPT:
        return _generic(call)
    if (dtype := reader.dtype(call.need("dtype", 0))) is None:
        raise NotUnderstood("the type that `load` reads is not known")
    pointer, index = without_suffix(call.need("var", 1), ".data"), call.need("index", 2)
    load = reader.access.raw_load(pointer, [index], dtype, call.span)
    return reader.access.with_mask(load, call.get("predicate", 3), call.span)


def _masked_load(call: CallSite) -> ir.Expr:
    if len(call.positional) < 4:
        raise NotUnderstood("`masked_load` needs a type, a buffer, an index and a mask")
    _, named, *where, predicate = call.positional
    load = call.reader.access.element(named, where, call.span)
    return call.reader.access.with_mask(load, predicate, call.span)


def _lane_mask(call: CallSite) -> ir.Expr:
    """Whether `base + lane < limit`, for each lane."""
    if (dtype := _stated_type(call)) is None or dtype.lanes == 1:
        raise NotUnderstood("the mask has no constant number of lanes")
    base, limit = call.reader.integers(call.exactly(2))
    return call.reader.combine(Op.LT, build.ramp(base, 1, dtype.lanes), limit, call.span)


def _extreme(call: CallSite) -> ir.Expr:
    named = call.type_keyword or call.need("dtype", 0)
    if (dtype := call.reader.dtype(named)) is None:
        return _untyped(call, (call.reader.opaque(named),), ir.FLOAT32)
    if call.name == "infinity":
        return literals.typed(float("inf"), dtype, call.span)
    return literals.extreme(dtype, call.span, greatest=call.name == "max_value")


def _barrier(call: CallSite) -> ir.Expr:
    """Halide's argument says which memory to fence: 1 for the device's, 2 for shared."""
    device_only = [build.int_value(value) for value in call.values()] == [1]
    scope = ir.Text("global" if device_only else "shared")
    return ir.Call("tvm_storage_sync", (scope,), ir.INT32, span=call.span)


def _opaque(call: CallSite) -> ir.Expr:
    return call.reader.opaque(call.term, call.name, call.stated or ir.FLOAT32)


def _reduce(call: CallSite) -> ir.Expr:
    """TileLang's takes tiles, and TVM's a reducer."""
    return _generic(call) if call.context.matches(_TILELANG) else _opaque(call)


def _region(call: CallSite) -> ir.Expr:
    """TileLang's `region(first element, access, *extents)`."""
    first, *rest = call.positional or [call.need("buffer", 0)]
    args = _argument(call, first), *call.reader.integers(rest)
    return ir.Call("region", args, ir.HANDLE, span=call.span)


def _brace_form(call: CallSite) -> Callable[[CallSite], ir.Expr] | None:
    context, name = call.context, call.name
    if vectors.SHORT_BROADCAST.fullmatch(name):
        return vectors.READERS["broadcast"]
    if name.startswith("reinterpret<"):
        call.name, call.stated = "reinterpret", ir.dtype_named(name[12:-1]) or ir.HANDLE
    elif context.family is Family.HALIDE and (math := _HALIDE_MATH.fullmatch(name)):
        plain = "nearbyint" if math[1] == "round" else _RESPELLED.get(math[1], math[1])
        call.name = plain if plain in calls.MATH else name
    elif context.family is Family.HALIDE and name == "round":
        call.name = "nearbyint"
    elif context.family is not Family.PRIMFN and _is_unflattened_load(call):
        return _unflattened_load
    return None


def _is_unflattened_load(call: CallSite) -> bool:
    """`P(i, j)` looks like a call. It is a load in text that has not been flattened yet."""
    context, name = call.context, call.name
    if isinstance(context.lookup(call.term, indexed=True), ir.Buffer):
        return name not in context.subscripted
    intrinsic = name in calls.KNOWN or name != call.term.text or re.match("_?halide_|tvm_", name)
    return not intrinsic and call.stated is None and context.matches(_UNFLATTENED)


def _unflattened_load(call: CallSite) -> ir.Expr:
    return call.reader.access.element(call.term.parts[0], call.positional, call.span)


def _argument(call: CallSite, term: Term) -> ir.Expr:
    reader, term = call.reader, term.bare
    if term.type in ("list", "tuple", "dict", "lambda", "attribute", "OPAQUE", "slice"):
        return reader.opaque(term)
    if call.name not in calls.KNOWN and term.type == "index":
        # Such calls also take regions, which they may write: `T.copy(A[0:8, 0:8], B[0:8, 0:8])`.
        slices = [part.type == "slice" for part in term.parts[1:]]
        if any(slices[:-1]) or (any(slices) and ("." in call.name or call.context.unit.python)):
            return reader.opaque(term, "region")
    return reader.read(term)


def _stated_type(call: CallSite) -> ir.DType | None:
    """The result's type, if an argument gives it. That is taken out if the printer puts it back."""
    terms, name = call.positional, call.name
    known = name in TYPE_FIRST or name in calls.KNOWN or name in _SPECIAL or name in CALLS
    restored = known or call.context.dialect is not Dialect.TVMSCRIPT
    if call.type_keyword and not restored:
        call.keywords["dtype"] = call.type_keyword
    if call.stated or not terms or call.context.family is not Family.SCRIPT:
        return call.stated
    position = -1 if call.name == "tvm_struct_get" else 0
    could_be_a_type = (
        not call.name.startswith(_TAKE_A_NAME_FIRST) and terms[position].type != "call"
    )
    if could_be_a_type and (dtype := call.reader.dtype(terms[position])):
        if known:
            del terms[position]
        return dtype
    return call.reader.dtype(call.keywords["ret_ty"]) if "ret_ty" in call.keywords else None


def _generic(call: CallSite) -> ir.Expr:
    dtype, name = _stated_type(call), call.name
    args = tuple([_argument(call, term) for term in (*call.positional, *call.keywords.values())])
    source = None  # The argument whose type the result has.
    if name in _TESTS:
        dtype = ir.BOOL.with_lanes(args[0].dtype.lanes if args else 1)
    elif name in _LIKE_THE_FIRST and args:
        source = args[0]
    elif name.startswith("tvm_warp_shuffle") and len(args) > 1:
        source = args[1]
    elif shuffle := shuffles.decoded(name, args, tuple(call.keywords)):
        return _typed_like(call, args, shuffle.value)
    elif _DEVICE_ARITHMETIC.fullmatch(name) and args and dtype is None:
        return _typed_like(call, args, args[0])
    elif name in _DEVICE_TYPES:
        dtype = dtype or ir.dtype_named(_DEVICE_TYPES[name])
    elif name in _GIVE_HANDLES:
        dtype = dtype or ir.HANDLE
    elif _GIVES_AN_INDEX.fullmatch(name):
        dtype = dtype or ir.INT32
    elif name == "tvm_warp_activemask":
        dtype = ir.DType("uint", 32)
    elif name in calls.BARRIERS | calls.HINTS or call.context.family is Family.HALIDE:
        dtype = dtype or ir.INT32
    if source is not None and name in calls.MATH - _TESTS and len(args) == 2 and name != "ldexp":
        call.context.inference.meet(*args)
        args = matched(*args)
    if source is not None and dtype is None:
        dtype = (args[0] if name in calls.MATH else source).dtype
        return call.inherit(ir.Call(name, args, dtype, span=call.span), source)
    if dtype is None:
        return _untyped(call, args, ir.INT32)
    if source is not None and name != "abs":
        call.context.inference.expect(source, dtype)
    return ir.Call(name, args, dtype, tuple(call.keywords), span=call.span)


def _typed_like(call: CallSite, args: tuple[ir.Expr, ...], source: ir.Expr) -> ir.Expr:
    result = ir.Call(call.name, args, source.dtype, tuple(call.keywords), span=call.span)
    return call.inherit(result, source)


def _untyped(call: CallSite, args: tuple[ir.Expr, ...], default: ir.DType) -> ir.Expr:
    unknown = Unknown("call", str(call.span.start))
    dtype = call.context.inference.guess(unknown, default)
    result = ir.Call(call.name, args, dtype, tuple(call.keywords), span=call.span)
    call.context.inference.note(result, unknown)
    return result


_SPECIAL: dict[str, Callable[[CallSite], ir.Expr]] = {
    "if_then_else": _select, "select": _select, "cast": _cast, "Not": _not, "ceildiv": _ceildiv,
    **vectors.READERS, "let": _let, "load": _load,
    "min_value": _extreme, "max_value": _extreme, "infinity": _extreme,
    "masked_load": _masked_load, "get_active_lane_mask": _lane_mask,
    "barrier": _barrier, "region": _region, "reduce": _reduce, "Reduce": _opaque,
    "IntImm": _immediate, "FloatImm": _immediate,
    "Any": lambda call: ir.Var("?", ir.INT32),
    "float": lambda call: _typed(call.reader, call.term, call.exactly(1)[0], ir.FLOAT32),
}  # fmt: skip
