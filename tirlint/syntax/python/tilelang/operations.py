"""TileLang's own functions: allocations, tile operations and helpers."""

from __future__ import annotations

import ast
import re
from operator import getitem

from tirlint.ir.tiles import TILE_OPERATIONS
from tirlint.syntax.python.library import call_function
from tirlint.syntax.python.operators import computed
from tirlint.syntax.python.tilelang.functions import SCOPES
from tirlint.syntax.python.tilelang.launches import ADVICE, Launches, Persistent
from tirlint.syntax.python.tvm import tensor
from tirlint.syntax.python.values import (
    Code,
    Keywords,
    Reference,
    Tensor,
    Unevaluated,
    Value,
    by_name,
    indexes_of,
    is_region,
)

_ACCESSES = {"r": 1, "w": 2, "rw": 3}
_STEPPED = ("serial", "Serial", "unroll", "Unroll")
_LAUNCH_QUERY = re.compile(r"get_(block|thread)_(binding|extent)(s?)")


class TileLang(Launches):
    def operate(self, at: ast.Call, name: str, args: list[Value], named: Keywords) -> Value:
        out = self.out
        if query := _LAUNCH_QUERY.fullmatch(name):
            values = self.of_the_launch(f"{query[1]}_{query[2]}")
            return (
                values
                if query[3]
                else computed(getitem, values, by_name(args, named, dim=0)["dim"])
            )
        match name, args:
            case _ if ADVICE.fullmatch(name):
                return None
            case _, [place, value] if (
                name.startswith("atomic_") and named.get("return_prev") is True
            ):
                return out.intrinsic(
                    f"{name}_ret_elem_op", self._pointer(at, place, "rw", []), value
                )
            case _ if name in TILE_OPERATIONS:
                regions = {keyword: self._region(value) for keyword, value in named.items()}
                first = getattr(args[0], "tensor", args[0]) if args else None
                if isinstance(first, Tensor) and (kind := self._reducers.get(first)):
                    regions["op"] = kind
                return out.intrinsic(name, *map(self._region, args), **regions)
            case _ if name in _STEPPED:
                return self.stepped(at, name, args, named)
            case "Pipelined" | "Vectorized", _:
                stages = {"num_stages": named["num_stages"]} if "num_stages" in named else {}
                bounds = [*args[:2], *(named[end] for end in ("start", "stop") if end in named)]
                return out.intrinsic(
                    name if name == "Pipelined" else "vectorized", *bounds, **stages
                )
            case "Persistent", [[_, *_] as domain, wave, index, *rest]:
                return Persistent(
                    at, list(domain), wave, index, by_name(rest, named, group_size=8)["group_size"]
                )
            case "access_ptr", [place, *rest] if named.keys() <= {"access_type", "extent"}:
                sizes = [named["extent"]] if "extent" in named else rest[1:]
                return self._pointer(
                    at, place, by_name(rest, named, access_type="r")["access_type"], sizes
                )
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
                return self.coordinates(at, index, shape)
        return self._buffer(name, args, named) or super().operate(at, name, args, named)

    def _size(self, maker: str, name: str, rest: list[Value], named: Keywords) -> Value:
        """`T.const` is a number by the time that the kernel is built. The others stay variables."""
        if maker == "const" and name in self.out.sizes:
            return self.out.sizes[name]
        return self.symbol(
            name, by_name(rest, named, dtype="int32")["dtype"], dynamic=maker != "const"
        )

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
        return self.out.intrinsic("access_ptr", place, extent, _ACCESSES.get(str(access), access))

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
            return by_name(args, named, **dict.fromkeys(order))

        match name, args:
            case "empty", _:
                listed = isinstance(args[0], tuple | list) or len(args) == 1 if args else True
                return self._result(given("shape", "dtype") if listed else {"shape": args, **named})
            case "alloc_var", _:
                return self._variable(args, named)
            case "alloc_barrier" | "alloc_cluster_barrier", _:
                counts = given("arrive_count")["arrive_count"]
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
                return self.declared("decl_buffer", *self.described(view, "global"))
            case "make_tensor" | "make_tensor_from_addr", _:
                view = given("data", "shape", "dtype", "strides")
                return self.declared("decl_buffer", *self.described(view, "global"))
            case "Tensor", [_, _, _, *_] if self.out.body is not None:
                view = given("shape", "dtype", "data")
                return self.declared("decl_buffer", *self.described(view, "global"))
            case _ if name in SCOPES and name.startswith("alloc"):
                stated = given("shape", "dtype", "op" if "reducer" in name else "scope")
                made = self.declared("alloc_buffer", *self.described(stated, SCOPES[name]))
                self._reducers |= {made: stated.get("op") or "sum"} if "reducer" in name else {}
                return made
        return None

    def _result(self, given: Keywords) -> Tensor:
        args, named = self.described(given, "global")
        name = self.out.fresh("result", anonymous=True)
        self._outputs.append(ast.arg(name.id, self.out.intrinsic("Buffer", *args, **named).node))
        return tensor(name, args, named)

    def _variable(self, args: list[Value], named: Keywords) -> Reference:
        """It starts from zero unless it is given a value."""
        values = [arg for arg in args[1:] if not isinstance(arg, str)]
        first = by_name(values, named, init=None)["init"]
        described = {"shape": (1,), "dtype": by_name(args, named, dtype=None)["dtype"]}
        cell = self.declared("alloc_buffer", *self.described(described, "local.var"))
        variable = Reference(ast.Subscript(cell.node, ast.Constant(0)), cell)
        self.store(ast.Name(""), variable.node, 0 if first is None else first)
        self._new_variables.add(variable)
        return variable
