"""One function as the rules see it: its structure, its effects and its integer sets."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar, cast

from tirlint import ir, syntax
from tirlint.analysis.effects import Effects
from tirlint.analysis.polyhedra import Polyhedra
from tirlint.analysis.structure import Structure
from tirlint.ir import trees
from tirlint.settings import Settings
from tirlint.targets import Gpu, Target, TargetAttribute, gpu_named

T = TypeVar("T")


class Kernel(Structure):
    def __init__(
        self,
        function: ir.Function,
        unit: syntax.Unit | None = None,
        settings: Settings | None = None,
        written: Kernel | None = None,
    ) -> None:
        super().__init__(function)
        self.unit = unit
        self.settings = settings or Settings()
        self._written = written
        self._analyses: dict[object, Any] = {}

    @property
    def as_written(self) -> Kernel:
        """The kernel that a fix can edit: itself, unless it was elaborated."""
        return self._written or self

    def shared(self, analysis: Callable[[Kernel], T]) -> T:
        """One instance of an analysis, for all the rules that are views of it."""
        if analysis not in self._analyses:
            self._analyses[analysis] = analysis(self)
        return cast(T, self._analyses[analysis])

    def rewritten(self, function: ir.Function) -> Kernel:
        return Kernel(function, self.unit, self.settings)

    def show(self, node: ir.Expr | ir.Stmt) -> str:
        """The node in this kernel's own dialect, for a message."""
        return syntax.show(node, self.unit)

    @property
    def is_tvmscript(self) -> bool:
        return self.unit is not None and self.unit.dialect.startswith("tvmscript")

    @cached_property
    def is_tilelang(self) -> bool:
        """Whether it is TileLang's source, or a dump from any of its stages."""
        return self.function.tilelang or any(
            k.startswith("tl.") for k, _ in self.function.attributes
        )

    @property
    def is_device_function(self) -> bool:
        """Whether it is finished device code, which the host launches."""
        convention = dict(self.function.attributes).get("calling_conv", "")
        return re.fullmatch(r"2|T\.int\d+\(2\)", convention) is not None

    def lacks_sizes(self, *exprs: ir.Expr) -> bool:
        """Whether they use a number of Python's that nobody gave, and of which none is typical."""
        unsized = set(self.function.captured).difference(self.settings.sizes)
        return bool(unsized) and any(var.name in unsized for var in trees.variables(*exprs))

    def tile_of(self, buffer: ir.Buffer) -> ir.Buffer:
        """TileLang merges the tiles into one allocation, with a pointer that keeps each one's name.

        The printer calls a buffer over the pointer `tile` by a name such as `tile_1`. Any other
        buffer's tile is its storage.
        """
        names = buffer.name, re.sub(r"_\d+$", "", buffer.name)
        found = (self._tile_pointers.get((buffer.storage, name)) for name in names)
        return next(filter(None, found), buffer.storage)

    @cached_property
    def _tile_pointers(self) -> dict[tuple[ir.Buffer, str], ir.Buffer]:
        views = (x for x in self.declarations if x.base and x.shape is None and self.is_tilelang)
        return {(view.storage, view.name): view for view in views}

    @property
    def will_be_compacted(self) -> bool:
        """Whether lowering will shrink each cache to the part of it that is in use."""
        return self.is_block_form and not self.is_tilelang

    @cached_property
    def target_attribute(self) -> TargetAttribute:
        return TargetAttribute.read(self.function.target)

    @cached_property
    def target(self) -> Target:
        return self.target_attribute.processor(self.settings.target)

    @cached_property
    def gpu(self) -> Gpu | None:
        """The one that was asked for, or else that the function's attribute names."""
        return gpu_named(self.settings.target) or self.target_attribute.gpu

    @cached_property
    def effects(self) -> Effects:
        return Effects(self)

    @cached_property
    def polyhedra(self) -> Polyhedra:
        return Polyhedra(self, self.effects)
