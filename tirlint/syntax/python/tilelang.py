"""What TileLang's tracer makes of a function: its source forms, in those of its dumps."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial, reduce

from tirlint.ir.threads import AXES
from tirlint.ir.tiles import ROOT_BLOCK, TILE_OPERATIONS
from tirlint.syntax.python.library import call_function
from tirlint.syntax.python.program import Program, last_name
from tirlint.syntax.python.residual import Residual
from tirlint.syntax.python.scopes import Frame, defaults_of, parameter
from tirlint.syntax.python.statements import Exit
from tirlint.syntax.python.tvm import TvmScript, tensor
from tirlint.syntax.python.values import (
    Code,
    Element,
    Keywords,
    Names,
    Operation,
    Reference,
    Supplied,
    Tensor,
    TypeName,
    Unevaluated,
    Value,
    called,
    indexes_of,
    is_name,
    is_pythons,
    is_region,
    type_named,
)
from tirlint.syntax.units import Unit

DEFAULT_THREADS = WARP_GROUP = 128

_SCOPES = {
    "alloc_shared": "shared.dyn", "alloc_local": "local", "alloc_fragment": "local.fragment",
    "alloc_global": "global", "alloc_tmem": "shared.tmem", "alloc_reducer": "local.reducer",
    "SharedBuffer": "shared.dyn", "LocalBuffer": "local", "FragmentBuffer": "local.fragment",
}  # fmt: skip
_ADVICE = re.compile(
    r"use_swizzle|import_source|print|ws_op|WS[A-Z].*|no_set_max_nreg|disable_warp_group_reg_alloc"
    r"|annotate_(?!layout|safe_value).*"
)
"""For its compiler. None changes what a kernel computes."""

_ACCESSES = {"r": 1, "w": 2, "rw": 3}
_STEPPED = ("serial", "Serial", "unroll", "Unroll")
_LOOPS = ("serial", "unroll", "vectorized", "Parallel", "Pipelined", "grid")
_LAUNCH_QUERY = re.compile(r"get_(block|thread)_(binding|extent)(s?)")


@dataclass(frozen=True, eq=False)
class _Stepped(Code):
    """A loop over the number of steps."""

    start: Value
    step: Value


@dataclass(frozen=True, eq=False)
class _Persistent(Code):
    domain: list[Value]
    wave: Value
    index: Value
    group: Value


class _Arguments:
    """An eager kernel's parameters that are Python's. Only those that it uses are looked at."""

    def __init__(self, tracer: TileLang, function: ast.FunctionDef, outer: Names) -> None:
        self._tracer, self._function, self._outer = tracer, function, outer

    def lookup(self, name: str) -> Value:
        if name not in defaults_of(self._function.args):
            return self._outer.lookup(name)
        return parameter(self._tracer, self._function, name, self._outer)


class TileLang(TvmScript):
    def __init__(self, unit: Unit, program: Program, path: list[ast.stmt], out: Residual) -> None:
        super().__init__(unit, program, path, out)
        self._inputs: dict[str, ast.arg | None] = {}  # None until its type is given.
        self._outputs: list[ast.arg] = []
        self._launch: Keywords | None = None  # The variables and extents of the open `T.Kernel`.
        self._reducers: dict[Value, Value] = {}  # Each with its operator.
        self._new_variables: set[Value] = set()  # Each `T.alloc_var` that has no name yet.

    @property
    def may_emit(self) -> bool:
        return self._launch is not None and super().may_emit

    # The signature

    def function(self, node: ast.FunctionDef, frame: Frame) -> ast.FunctionDef:
        """An eager kernel gives its tensors their types in its body, and allocates its results."""
        body: list[ast.stmt] = []
        declared = {
            statement.target.id
            for statement in ast.walk(node)
            if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)
            if statement.value is None
        }
        arguments = [*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs]
        with self.out.into(body):
            for argument in arguments:
                name, annotation = argument.arg, argument.annotation
                if name in declared or (annotation and self._is_tir_type(annotation, frame)):
                    frame.values[name], self._inputs[name] = Code(self.out.fresh(name)), None
            frame.outer = _Arguments(self, node, frame.outer)
            for argument in arguments:
                if argument.annotation and argument.arg not in declared:
                    self._declare(argument.arg, argument.annotation, frame)
            self.run(node.body, frame)
        return self.definition([*filter(None, self._inputs.values()), *self._outputs], body)

    def _is_tir_type(self, annotation: ast.expr, frame: Frame) -> bool:
        head = annotation.func if isinstance(annotation, ast.Call) else annotation
        head = head.value if isinstance(head, ast.Subscript) else head
        if not isinstance(head, ast.Attribute):
            return False
        kind = self.evaluate(head, Frame(frame.outer, traced=False))
        return isinstance(kind, TypeName | Operation) and last_name(head) != "dtype"

    def _declare(self, name: str, annotation: ast.expr, frame: Frame) -> None:
        if type(frame.values.get(name)) is Code and name in self._inputs:
            if last_name(annotation) == "ptr":
                annotation = ast.Constant("handle")
            self._inputs[name] = self.parameter(name, annotation, frame)

    def buffer_type(self, node: ast.expr, frame: Frame) -> tuple[str, list[Value], Keywords]:
        kind, args, named = super().buffer_type(node, frame)
        if not kind:
            return kind, args, named
        order = ("shape", "strides", "dtype") if kind == "StridedTensor" else ("shape", "dtype")
        given = dict(zip(order, args, strict=False)) | named
        return "Buffer", *self._described(given, _SCOPES.get(kind, "global"))

    def _described(self, given: Keywords, scope: str) -> tuple[list[Value], Keywords]:
        if "shape" not in given:
            raise Unevaluated("a buffer has no shape")
        shape, dtype = given["shape"], given.get("dtype", "float32")
        one_size = isinstance(shape, int | Code) and not (
            is_name(shape) and type(shape) is Supplied
        )
        dtype = type_named(dtype) or dtype if isinstance(dtype, str) else dtype
        layout = {name: given[name] for name in ("data", "strides") if given.get(name) is not None}
        return [(shape,) if one_size else shape, dtype], {
            "scope": given.get("scope", scope),
            **layout,
        }

    def returned(self, ended: Exit) -> None:
        """It names the results, which are parameters already."""

    # Names

    def bind(self, name: str, value: Value, frame: Frame) -> None:
        known = frame.values.get(name)
        number = isinstance(value, int | float | Code) and not isinstance(value, Tensor)
        if isinstance(known, Reference) and number and not self._is_new_variable(value):
            self.store(ast.Name(name), known.node, value)
        elif called(value) == "thread_binding":  # It opens a loop over the rest of the body.
            frame.values[name] = Code(self.out.let(name, self._launched(value)))
        elif self._is_new_variable(value):
            self._new_variables.discard(value)
            self.out.named(value.tensor, name)
            frame.values[name] = value
        else:
            frame.values[name] = self._let(name, value)

    def _launched(self, loop: Code) -> Code:
        assert isinstance(loop.node, ast.Call)
        *bounds, tag = [*loop.node.args, *(keyword.value for keyword in loop.node.keywords)]
        if not bounds or any(ast.unparse(start) != "0" for start in bounds[:-1]):
            raise Unevaluated("threads are not counted from zero")
        return self.out.intrinsic("launch_thread", Code(tag), Code(bounds[-1]))

    def _is_new_variable(self, value: Value) -> bool:
        return isinstance(value, Reference) and value in self._new_variables

    def _let(self, name: str, value: Value) -> Value:
        stays = is_region(value) or isinstance(value, Operation) or called(value) in _LOOPS
        return value if stays else self.held(value, name)

    def annotated(self, statement: ast.AnnAssign, frame: Frame) -> None:
        if statement.value is not None:
            self.assign(statement.target, self.evaluate(statement.value, frame), frame)
        elif isinstance(statement.target, ast.Name):
            self._declare(statement.target.id, statement.annotation, frame)

    def passed(self, parameter: ast.arg, value: Value) -> Value:
        by_reference = parameter.annotation and last_name(parameter.annotation) in ("Ref", "Var")
        if not (by_reference and isinstance(value, Element)) or is_region(value):
            return self._let(parameter.arg, value)
        assert isinstance(value.node, ast.Subscript)
        at = tuple(self.held(Code(index)) for index in indexes_of(value.node))
        return Reference(ast.Subscript(value.node.value, self.out.node(at)), value.tensor)

    def outlives_its_scope(self, value: Value) -> bool:
        return is_pythons(value)

    def subscript(self, at: ast.Subscript, owner: Value, index: Value) -> Value:
        return super().subscript(at, owner.tensor if isinstance(owner, Reference) else owner, index)

    def store(self, at: ast.expr, element: ast.expr, value: Value) -> None:
        match element:
            case ast.Subscript(ast.Subscript(owner, _), index):  # `x[0]`, of a `T.alloc_var`.
                element = ast.Subscript(owner, index)
        super().store(at, element, value)

    # Launches and loops

    @contextmanager
    def entered(self, context: ast.expr, frame: Frame, target: ast.expr | None) -> Iterator[None]:
        callee = self.evaluate(context.func, frame) if isinstance(context, ast.Call) else None
        name = callee.name if isinstance(callee, Operation) else ""
        if not isinstance(context, ast.Call) or not name:
            manager = super().entered(context, frame, target)
        elif name in ("Kernel", "ClusterKernel"):
            manager = self._kernel(*self.arguments(context, frame), target, frame)
        elif name in ("ws", "WarpSpecialize"):
            test = self._in_warp_groups(context, self.arguments(context, frame)[0])
            manager = self.out.inside(ast.If(test.node, [], []))
        elif _ADVICE.fullmatch(name):
            manager = self.out.into(self.out.body)
        else:
            manager = super().entered(context, frame, target)
        with manager:
            yield

    @contextmanager
    def _kernel(
        self, grid: list[Value], named: Keywords, target: ast.expr | None, frame: Frame
    ) -> Iterator[None]:
        out, threads = self.out, named.get("threads") or DEFAULT_THREADS
        threads = list(threads) if isinstance(threads, tuple | list) else [threads]
        if len(grid) > len(AXES) or len(threads) > len(AXES) or self._launch:
            raise Unevaluated("`Kernel` takes up to three extents, and is not nested")
        threads += [1] * (len(AXES) - len(threads))
        blocks = [Code(out.fresh(f"b{axis}", anonymous=True)) for axis in AXES[: len(grid)]]
        ids = [Code(out.fresh(f"t{axis}", anonymous=True)) for axis in AXES]
        with ExitStack() as nest:
            for level, variables, extents in (("block", blocks, grid), ("thread", ids, threads)):
                for axis, variable, extent in zip(AXES, variables, extents, strict=False):
                    bound = out.intrinsic("thread_binding", extent, thread=f"{level}Idx.{axis}")
                    nest.enter_context(out.inside(ast.For(variable.node, bound.node, [], [])))
            block = ast.withitem(out.intrinsic("sblock", ROOT_BLOCK).node)
            nest.enter_context(out.inside(ast.With([block], [])))
            if target:
                alone = len(blocks) == 1 and isinstance(target, ast.Name)
                self._assign(target, blocks[0] if alone else blocks, frame, bound=False)
            self._launch = {
                "block_binding": blocks, "block_extent": grid,
                "thread_binding": ids, "thread_extent": threads,
            }  # fmt: skip
            try:
                yield
            finally:
                self._launch = None

    def _of_the_launch(self, what: str) -> list[Value]:
        if self._launch is None:
            raise Unevaluated("no `Kernel` is open")
        return list(self._launch[what])

    def _in_warp_groups(self, at: ast.expr, groups: list[Value]) -> Code:
        binary, compare = self.operators.binary, self.operators.compare
        ids, extents = map(self._of_the_launch, ("thread_binding", "thread_extent"))
        thread, stride = ids[0], extents[0]
        for each, extent in zip(ids[1:], extents[1:], strict=True):
            if extent != 1:
                thread = binary(at, ast.Add(), binary(at, ast.Mult(), each, stride), thread)
                stride = binary(at, ast.Mult(), stride, extent)
        group = binary(at, ast.FloorDiv(), thread, WARP_GROUP)
        tests: list[Code] = [compare(at, ast.Eq(), group, each) for each in groups]
        return reduce(lambda a, b: self.out.intrinsic("Or", a, b), tests or [Code(ast.Constant(0))])

    @contextmanager
    def looped(self, loop: ast.For, iterated: Code, frame: Frame) -> Iterator[None]:
        """It counts a loop with a step, which may be negative, from zero."""
        if isinstance(iterated, _Persistent):
            with self._waves(loop, iterated, frame):
                yield
            return
        if not isinstance(iterated, _Stepped):
            with super().looped(loop, iterated, frame):
                yield
            return
        count = Code(self.out.fresh("step"))
        with self.out.inside(ast.For(count.node, iterated.node, [], [])):
            offset = self.operators.binary(loop.iter, ast.Mult(), count, iterated.step)
            index = self.operators.binary(loop.iter, ast.Add(), iterated.start, offset)
            self._assign(loop.target, self.held(index, last_name(loop.target)), frame, bound=False)
            yield

    @contextmanager
    def _waves(self, loop: ast.For, tiles: _Persistent, frame: Frame) -> Iterator[None]:
        """A block takes one tile of each wave. The last dimension is walked in groups."""
        at, out, (*outer, last) = loop.iter, self.out, tiles.domain
        times = partial(self.operators.binary, at, ast.Mult())
        plus = partial(self.operators.binary, at, ast.Add())
        function = partial(call_function, self.operators, at, named={})
        group = function("T.max", [1, function("T.min", [tiles.group, last])])
        grouped = [function("T.ceildiv", [last, group]), *outer, group]
        total, wave = reduce(times, grouped), Code(out.fresh("wave"))
        waves = out.intrinsic("serial", function("T.ceildiv", [total, tiles.wave]))
        with out.inside(ast.For(wave.node, waves.node, [], [])):
            tile = self.held(plus(times(wave, tiles.wave), tiles.index), "tile")
            first, *middle, within = self._coordinates(at, tile, grouped)
            column = plus(times(first, group), within)
            tests = (
                self.operators.compare(at, ast.Lt(), *pair)
                for pair in ((tile, total), (column, last))
            )
            with out.inside(ast.If(out.intrinsic("And", *tests).node, [], [])):
                several = not isinstance(loop.target, ast.Name) or middle
                self.assign(loop.target, [*middle, column] if several else column, frame)
                yield

    def _loop(self, at: ast.Call, name: str, args: list[Value], named: Keywords) -> Code:
        given = dict(zip(("start", "stop", "step"), args, strict=False)) | named
        start, stop, step = given.get("start", 0), given.get("stop"), given.get("step")
        start, stop = (0, start) if stop is None else (start, stop)
        if step is None or step == 1:
            return self.out.intrinsic(name.lower(), start, stop)
        down = isinstance(step, int) and step < 0
        length = self.operators.binary(at, ast.Sub(), *((start, stop) if down else (stop, start)))
        count = call_function(
            self.operators, at, "T.ceildiv", [length, -step if down else step], {}
        )
        return _Stepped(self.out.intrinsic(name.lower(), count).node, start, step)

    # Operations

    def operate(self, at: ast.Call, name: str, args: list[Value], named: Keywords) -> Value:
        out = self.out
        if query := _LAUNCH_QUERY.fullmatch(name):
            values = self._of_the_launch(f"{query[1]}_{query[2]}")
            axis = named.get("dim", (*args, 0)[0])
            return values if query[3] else self.subscript(ast.Subscript(at, at), values, axis)
        match name, args:
            case _ if _ADVICE.fullmatch(name):
                return None
            case _, [place, value] if (
                name.startswith("atomic_") and named.get("return_prev") is True
            ):
                return out.intrinsic(
                    f"{name}_ret_elem_op", self._pointer(at, place, "rw", []), value
                )
            case _ if name in TILE_OPERATIONS:
                regions = {keyword: self._region(value) for keyword, value in named.items()}
                if args and (kind := self._reducers.get(getattr(args[0], "tensor", args[0]))):
                    regions["op"] = kind
                return out.intrinsic(name, *map(self._region, args), **regions)
            case _ if name in _STEPPED:
                return self._loop(at, name, args, named)
            case "Pipelined" | "Vectorized", _:
                stages = {"num_stages": named["num_stages"]} if "num_stages" in named else {}
                bounds = [*args[:2], *(named[end] for end in ("start", "stop") if end in named)]
                return out.intrinsic(name.replace("V", "v"), *bounds, **stages)
            case "Persistent", [[_, *_] as domain, wave, index, *rest]:
                return _Persistent(
                    at, list(domain), wave, index, named.get("group_size", (*rest, 8)[0])
                )
            case "access_ptr", [place, *rest] if named.keys() <= {"access_type", "extent"}:
                sizes = [named["extent"]] if "extent" in named else rest[1:]
                return self._pointer(at, place, named.get("access_type", (*rest, "r")[0]), sizes)
            case "atomic_addx2" | "atomic_addx4", [place, value] if not named:
                pointers = self._pointer(at, place, "rw", []), self._pointer(at, value, "r", [])
                return out.intrinsic(f"{name}_elem_op", *pointers)
            case "dp4a", [a, b, c]:
                uses = (self._pointer(at, *use, []) for use in ((a, "r"), (b, "r"), (c, "rw")))
                return out.intrinsic("call_extern", "handle", "DP4A", *uses)
            case "Parallel", _:
                return out.intrinsic(name, *args)
            case "const" | "dynamic" | "symbolic", [str(names), *rest]:
                symbols = [
                    self._size(name, each, rest, named) for each in re.findall(r"\w+", names)
                ]
                return symbols[0] if len(symbols) == 1 else tuple(symbols)
            case "annotate_layout", [dict(layouts)]:
                return out.intrinsic(name, *layouts)
            case "annotate_safe_value", [dict(safe)]:
                return out.intrinsic(name, *(part for pair in safe.items() for part in pair))
            case "device_assert", [condition, *_]:
                return out.emit(ast.Assert(out.node(condition)))
            case "clamp", [value, low, high]:
                return out.intrinsic("min", out.intrinsic("max", value, low), high)
            case "index_to_coordinates", [index, [*shape]]:
                return self._coordinates(at, index, shape)
        return self._buffer(name, args, named) or super().operate(at, name, args, named)

    def _size(self, maker: str, name: str, rest: list[Value], named: Keywords) -> Value:
        """`T.const` is a number by the time that the kernel is built. The others stay variables."""
        if maker == "const" and name in self.out.sizes:
            return self.out.sizes[name]
        return self.symbol(name, named.get("dtype", (*rest, "int32")[0]), dynamic=maker != "const")

    def _coordinates(self, at: ast.expr, index: Value, shape: list[Value]) -> list[Value]:
        coordinates = []
        for size in reversed(shape):
            coordinates.append(self.operators.binary(at, ast.Mod(), index, size))
            index = self.operators.binary(at, ast.FloorDiv(), index, size)
        return coordinates[::-1]

    def _pointer(self, at: ast.expr, place: Value, access: Value, sizes: list[Value]) -> Code:
        """To an element, or to the first of a buffer or of a region."""
        if isinstance(place, Tensor) and isinstance(place.shape, tuple | list):
            zeros = tuple(0 for _ in place.shape)
            place, sizes = (
                Code(ast.Subscript(place.node, self.out.node(zeros))),
                sizes or [*place.shape],
            )
        elif is_region(place):
            region = self._region(place).node
            place, sizes = Code(region.args[0]), sizes or [*map(Code, region.args[2:])]
        sizes = [*sizes[0]] if sizes and isinstance(sizes[0], tuple | list) else sizes
        extent = call_function(self.operators, at, "math.prod", [sizes], {})
        return self.out.intrinsic("access_ptr", place, extent, _ACCESSES.get(access, access))

    def _region(self, value: Value) -> Value:
        """Slices, as a dump prints them: the first element, and an extent for each dimension."""
        if not is_region(value):
            return value
        assert isinstance(value.node, ast.Subscript)
        starts: list[ast.expr] = []
        extents: list[ast.expr] = []
        owner = value.node.value
        for axis, index in enumerate(indexes_of(value.node)):
            if not isinstance(index, ast.Slice):
                starts, extents = [*starts, index], [*extents, ast.Constant(1)]
                continue
            if index.step:
                raise Unevaluated("a region has a step")
            stop = index.upper or ast.Subscript(ast.Attribute(owner, "shape"), ast.Constant(axis))
            starts.append(index.lower or ast.Constant(0))
            extents.append(ast.BinOp(stop, ast.Sub(), index.lower) if index.lower else stop)
        first = ast.Subscript(owner, ast.Tuple(starts))
        self.out.origins[first] = self.out.origins.get(value.node, self.out.origin)
        return self.out.intrinsic("region", Code(first), 3, *map(Code, extents))

    def _buffer(self, name: str, args: list[Value], named: Keywords) -> Code | None:
        """What the operation allocates or views, if it does."""

        def given(*order: str) -> Keywords:
            return dict(zip(order, args, strict=False)) | named

        match name, args:
            case "empty", _:
                listed = isinstance(args[0], tuple | list) or len(args) == 1 if args else True
                return self._result(given("shape", "dtype") if listed else {"shape": args, **named})
            case "alloc_var", _:
                return self._variable(args, named)
            case "alloc_barrier" | "alloc_cluster_barrier", _:
                counts = given("arrive_count").get("arrive_count", 1)
                many = isinstance(counts, tuple | list)
                length = self.out.result_of(ast.Name("barriers"), counts)
                size = len(counts) if many else 1 if isinstance(counts, int) else length
                return self.declared(
                    "alloc_buffer", [(size,), "uint64"], {"scope": "shared.barrier"}
                )
            case "reshape" | "view", [Tensor() as source, *_]:
                view = {"shape": source.shape, "dtype": source.dtype, "scope": source.scope}
                view |= {k: v for k, v in given("src", "shape", "dtype").items() if v is not None}
                view["data"] = Code(ast.Attribute(source.node, "data"))
                return self.declared("decl_buffer", *self._described(view, "global"))
            case "make_tensor" | "make_tensor_from_addr", _:
                view = given("data", "shape", "dtype", "strides")
                return self.declared("decl_buffer", *self._described(view, "global"))
            case "Tensor", [_, _, _, *_] if self.out.body is not None:
                view = given("shape", "dtype", "data")
                return self.declared("decl_buffer", *self._described(view, "global"))
            case _ if name in _SCOPES and name.startswith("alloc"):
                stated = given("shape", "dtype", "op" if "reducer" in name else "scope")
                made = self.declared("alloc_buffer", *self._described(stated, _SCOPES[name]))
                self._reducers |= {made: stated.get("op", "sum")} if "reducer" in name else {}
                return made
        return None

    def _result(self, given: Keywords) -> Tensor:
        args, named = self._described(given, "global")
        name = self.out.fresh("result", anonymous=True)
        self._outputs.append(ast.arg(name.id, self.out.intrinsic("Buffer", *args, **named).node))
        return tensor(name, args, named)

    def _variable(self, args: list[Value], named: Keywords) -> Reference:
        """It starts from zero unless it is given a value."""
        values = [arg for arg in args[1:] if not isinstance(arg, str)]
        first = named.get("init", (*values, 0)[0])
        described = {"shape": (1,), "dtype": named.get("dtype", (*args, "float32")[0])}
        cell = self.declared("alloc_buffer", *self._described(described, "local.var"))
        variable = Reference(ast.Subscript(cell.node, ast.Constant(0)), cell)
        self.store(ast.Name(""), variable.node, 0 if first is None else first)
        self._new_variables.add(variable)
        return variable
