"""Takes each kernel's text from a compilation: as it was traced, and as device code."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tilelang import tvm
from tilelang.instrumentation import CodegenEvent, PassInstrumentationTool
from tilelang.ir import get_prim_func_span, get_stmt_span, span_to_location

from tirlint.settings import Settings
from tirlint.tilelang import supervising
from tirlint.tilelang.dumps import Dump, Origin, mark, unmarked


class Watcher(PassInstrumentationTool):  # type: ignore[misc]
    """TileLang makes one for each compilation, which may be of several kernels."""

    def __init__(self, settings: Settings | None, seconds: float) -> None:
        self._settings, self._seconds = settings, seconds
        self._dumps: list[Dump] = []
        self._pipeline_begins = False

    @contextmanager
    def pipeline_scope(self, base_phase: str) -> Iterator[None]:
        self._pipeline_begins = True
        yield

    def create_pass_instrument(self) -> object:
        return _BeforeEachPass(self._before_pass)

    def _before_pass(self, module: Any) -> None:
        if self._pipeline_begins:
            self._pipeline_begins = False
            self._keep(module, lowered=False)

    def run_codegen(self, event: CodegenEvent, next_call: Callable[[], object]) -> object:
        if event.role == "device":
            self._keep(event.mod, lowered=True)
        return next_call()

    def _keep(self, module: Any, *, lowered: bool) -> None:
        with supervising.failure_logged("a kernel"):
            for var, function in module.functions_items():
                name, defined = str(var.name_hint), _origin(get_prim_func_span(function))
                if lowered:  # `name_kernel_1` goes by the settings of the `name` that launches it.
                    owners = (dump for dump in self._dumps if name.startswith(dump.kernel))
                    if owner := max(owners, key=lambda dump: len(dump.kernel), default=None):
                        name, defined = owner.kernel, owner.defined
                self._dumps.append(Dump(name, defined, lowered, *_printed(name, function)))

    def finish(self, error: BaseException | None) -> None:
        """A build that failed is checked too, as a finding may say why. One interrupted is not."""
        if self._dumps and isinstance(error, Exception | None):
            supervising.check(self._dumps, self._settings, self._seconds)


@tvm.ir.instrument.pass_instrument
class _BeforeEachPass:
    def __init__(self, tell: Callable[[Any], None]) -> None:
        self._tell = tell

    def run_before_pass(self, module: Any, info: Any) -> None:
        self._tell(module)


def _origin(span: Any) -> Origin | None:
    location = span_to_location(span)
    return Origin(str(location[0]), int(location[1])) if location else None


def _printed(name: str, function: Any) -> tuple[str, dict[int, Origin]]:
    origins: dict[object, Origin] = {}

    def visit(node: object) -> None:
        if isinstance(node, tvm.tirx.Stmt) and (origin := _origin(get_stmt_span(node))):
            origins[node] = origin

    tvm.tirx.stmt_functor.post_order_visit(function.body, visit)
    shown = function.with_attr("global_symbol", name)
    if "target" not in shown.attrs and (target := tvm.target.Target.current(allow_none=True)):
        shown = shown.with_attr("target", target)
    marks = {node: mark(number) for number, node in enumerate(origins)}
    return unmarked(shown.script(obj_to_annotate=marks), list(origins.values()))
