"""Printing CUDA: a `__global__` function for each launch, and a host function to start them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tirlint import ir
from tirlint.analysis.survey import loop_facts
from tirlint.backends.emitter.code import Code, Source, called, converted, prefixed
from tirlint.backends.emitter.names import function_name
from tirlint.backends.emitter.statements import Emitter, heading
from tirlint.backends.emitter.vectors import Vectors
from tirlint.backends.execution import FaultKind
from tirlint.backends.externs import EXTERN_CALLS, text_of
from tirlint.backends.lowering import Lowered
from tirlint.backends.lowering.bodies import length
from tirlint.backends.lowering.fission import OUTSIDE_MASK
from tirlint.backends.lowering.lanes import contiguous
from tirlint.backends.lowering.launch import Launch
from tirlint.backends.lowering.splitting import split
from tirlint.elaboration.refusals import cannot_run
from tirlint.ir import build, calls, trees
from tirlint.ir.threads import AXES, is_dynamic_shared, is_hardware_thread, tag_of
from tirlint.targets import STATIC_SHARED_BYTES

MAX_LOCAL_BYTES = 512 * 1024
MAX_BLOCK_THREADS = 1024

_NOTE = "// The pointers are to the GPU's memory. The kernels may still be running on return."

_MACROS = """\
#ifdef __CUDACC__
#define LAUNCH(kernel, grid, block, bytes, ...) kernel<<<grid, block, bytes>>>(__VA_ARGS__)
#define DYNAMIC_SHARED(name) extern __shared__ __align__(16) unsigned char name[]
#endif
#define CHECK(call) if (cudaError_t status = (call)) return status"""

_DEVICE_ARRAY = """\
template <class T> struct DeviceArray {
  T *data = nullptr;
  cudaError_t allocate(int64_t n) { return cudaMalloc(&data, (n > 0 ? n : 1) * sizeof(T)); }
  ~DeviceArray() { cudaFree(data); }  // It waits for the kernels; an error of theirs persists.
  operator T *() const { return data; }
};"""


class CudaEmitter(Emitter):
    def __init__(self, kernel: Lowered, body: ir.Body, vectors: Vectors, checked: bool) -> None:
        super().__init__(kernel, body, vectors, checked)
        self._entry = function_name(kernel.name)
        self._kernels: list[str] = []
        self._on_device = False
        self._private: set[ir.Buffer] = set()
        self._shared: set[ir.Buffer] = set()
        self._watched: dict[ir.Buffer, int] = {}  # The bytes of each storage's smallest element.
        self._constants = {d.buffer: d for d in trees.find(ir.Declare, *body) if d.contents}

    def file(self, body: ir.Body) -> Source:
        kernel = self.kernel
        self.prelude.define("LAUNCH", _MACROS)
        parameters = [self.parameter(p, "__restrict__") for p in kernel.parameters]
        self.line(_NOTE)
        with self.braced(heading(f'extern "C" cudaError_t {self._entry}', parameters)):
            self.body(body)
            self.line("return cudaSuccess;")
        source = self.source(self._entry, "for nvcc", [*self._kernels, "\n".join(self.lines)])
        return replace(source, result="cudaError_t")

    def unroll_pragma(self, count: int) -> str:
        return "#pragma unroll"

    def trap(self) -> str:
        return "__trap()"

    # Launches

    def loop(self, loop: ir.For) -> None:
        if not is_hardware_thread(loop):
            super().loop(loop)
            return
        launch = Launch.of(loop)
        inside = (*launch.shared, *launch.body)
        own = trees.declared(*inside)
        used = dict.fromkeys(access.buffer.storage for access in trees.accesses(*inside))
        outer = [buffer for buffer in used if buffer not in own]
        buffers = [buffer for buffer in outer if buffer not in self._constants]
        axes = [axis.var for axis in (*launch.blocks, *launch.threads)]
        sizes = [size for buffer in buffers if self.checked for size in buffer.shape or ()]
        scalars = [var for var in trees.free_variables(*inside, *sizes) if var not in axes]
        taken: list[ir.Buffer | ir.Var] = [*buffers, *scalars]
        name = f"{self._entry}_launch_{len(self._kernels)}"
        self.names.reserve(name)
        constants = tuple(self._constants[buffer] for buffer in outer if buffer in self._constants)
        dynamic_bytes = self._kernel(name, replace(launch, body=constants + launch.body), taken)
        self._start(name, launch, dynamic_bytes, [self.names[x] for x in taken])

    def _kernel(self, name: str, launch: Launch, taken: list[ir.Buffer | ir.Var]) -> ir.Expr:
        """Print the `__global__` function, and return the dynamic shared memory that it needs."""
        host = self.lines, self.depth, self.names
        self.lines, self.depth, self.names = [], 0, self.new_names()
        self._on_device = True
        self._private = trees.declared(*launch.body)
        self._shared = {declare.buffer for declare in launch.shared}
        threads = build.int_value(launch.size) or 0
        bound = f"__launch_bounds__({threads}) " if 0 < threads <= MAX_BLOCK_THREADS else ""
        parameters = [self.parameter(x, "__restrict__") for x in taken]
        with self.braced(heading(f"static __global__ void {bound}{name}", parameters)):
            dynamic_bytes = self._shared_memory(launch)
            self._watch(launch)
            used = trees.variables(*launch.body)
            for axis in (axis for axis in (*launch.blocks, *launch.threads) if axis.var in used):
                self.line(f"{self.type(axis.var.dtype)} {self.bound(axis.var)} = {axis.thread};")
                self.facts = loop_facts(axis, self.facts)
            self.body(launch.body)
        self._kernels.append("\n".join(self.lines))
        self.lines, self.depth, self.names = host
        self._on_device = False
        return dynamic_bytes

    def _shared_memory(self, launch: Launch) -> ir.Expr:
        buffers = [declare.buffer for declare in launch.shared]
        sizes = [build.mul(build.cast(length(b), ir.INT64), b.dtype.bytes) for b in buffers]
        sizes = [build.mul(build.floordiv(build.add(size, 15), 16), 16) for size in sizes]
        total = build.int_value(build.total(sizes))
        fits = total is not None and total <= STATIC_SHARED_BYTES
        offset, carved = build.const(0), False
        for buffer, size in zip(buffers, sizes, strict=True):
            element = self.arithmetic.memory_type(buffer.dtype)
            if set(trees.free_variables(size)) - self.names.keys():
                raise cannot_run(f"`{buffer.name}` as CUDA: its size is not known at launch")
            name = self.bound(buffer)
            if fits and not is_dynamic_shared(buffer):
                self.line(
                    f"__shared__ __align__(16) {element} {name}[{self.index(length(buffer))}];"
                )
                continue
            if not carved:
                self.line("DYNAMIC_SHARED(dynamic_shared);")
            self.line(f"{element} *{name} = ({element} *)&dynamic_shared[{self.index(offset)}];")
            offset, carved = build.add(offset, size), True
        return offset

    def _start(self, name: str, launch: Launch, dynamic: ir.Expr, arguments: list[str]) -> None:
        def shape(axes: tuple[ir.For, ...]) -> Code:
            sizes = {tag_of(axis).axis: str(self.index(axis.stop)) for axis in axes}
            return called("dim3", *[sizes.get(axis, "1") for axis in AXES if axis <= max(sizes)])

        # CUDA refuses an empty grid, where a loop would just not run.
        filled = build.all_of(build.lt(0, axis.stop) for axis in (*launch.blocks, *launch.threads))
        size = self.index(dynamic)
        grid, block = shape(launch.blocks), shape(launch.threads)
        lines = [f"{called('LAUNCH', name, grid, block, size, *arguments)};"]
        if build.int_value(dynamic) != 0:
            attribute = "cudaFuncAttributeMaxDynamicSharedMemorySize"
            lines.insert(0, f"CHECK(cudaFuncSetAttribute({name}, {attribute}, {size}));")
        lines.append("CHECK(cudaGetLastError());")
        if not build.int_value(filled):
            lines = [f"if ({self.guard(filled)}) {{", *(f"  {line}" for line in lines), "}"]
        for line in lines:
            self.line(line)

    def allocate(self, buffer: ir.Buffer) -> None:
        element, count = self.arithmetic.memory_type(buffer.dtype), length(buffer)
        if not self._on_device:
            self.prelude.define("DeviceArray", _DEVICE_ARRAY)
            size, name = self.index(count), self.bound(buffer)
            self.line(f"DeviceArray<{element}> {name};")
            self.line(f"CHECK({name}.allocate({size}));")
            return
        most = max(self.facts.bounds(count)[1], 1)
        if most * buffer.dtype.bytes > MAX_LOCAL_BYTES:
            raise cannot_run(
                f"`{buffer.name}` as CUDA: a thread holds at most {MAX_LOCAL_BYTES:,} bytes"
            )
        self.line(f"{element} {self.bound(buffer)}[{most}];")

    # Statements and calls

    def print(self, stmt: ir.Stmt) -> None:
        match stmt:
            case ir.Evaluate(ir.Call() as call) if calls.is_barrier(call):
                self.line(f"{self._barrier(call)};")
            case ir.Declare(contents=(_, *_)) if not self._on_device:
                pass
            case ir.Store(value=value) | ir.Let(value=value) if value.dtype.lanes > 1:
                self._vector_statement(stmt)
            case _:
                super().print(stmt)

    def _barrier(self, call: ir.Call) -> str:
        if text_of(call) == "warp":
            return "__syncwarp()"
        if text_of(call) == "global":
            raise cannot_run("a barrier across blocks", call)
        if not self.checked:
            return "__syncthreads()"
        message = "only {0} of the block's {1} threads reach this barrier"
        return f"tirlint_barrier({self.check(FaultKind.DIVERGENT_BARRIER, message, call)})"

    def call(self, call: ir.Call) -> Code:
        if call.name == "tvm_warp_activemask":
            return Code("__activemask()")
        if call.name in calls.WARP and len(call.args) >= 4:
            name = f"__shfl{call.name.removeprefix('tvm_warp_shuffle')}_sync"
            mask, *others = (self.value(argument) for argument in call.args[:4])
            if self.checked:
                number = self.check(FaultKind.DIVERGENT_BARRIER, OUTSIDE_MASK, call)
                mask = called("tirlint_mask", mask, number)
            return called(name, mask, *others)
        if call.name in EXTERN_CALLS:
            raise cannot_run(
                f"the extern function `{text_of(call)}` on a GPU: use --backend c", call
            )
        return super().call(call)

    # Vectors

    def _is_wide(self, access: ir.Load | ir.Store) -> bool:
        """Whether it can be one instruction, whose address must be a multiple of its size."""
        first, lanes = contiguous(access), access.indices[0].dtype.lanes
        if first is None or access.buffer.storage in self._private or not self.roles.is_pure(first):
            return False
        if lanes.bit_count() > 1 or lanes > self.vectors.width(access.buffer.dtype):
            return False
        form = self.facts.linear(first)
        return form.constant % lanes == form.gcd % lanes == 0

    def _vector_statement(self, stmt: ir.Store | ir.Let) -> None:
        """Wide loads come first, so that the arithmetic on each lane does not load it again."""
        loaded: dict[object, ir.Var] = {}
        names: dict[ir.Node, ir.Var] = {}
        is_copy = isinstance(stmt, ir.Let) or self._is_wide(stmt)
        for fetch, load in _fetches(stmt.value):
            if self._is_wide(load) and not (is_copy and fetch is stmt.value):
                if (key := trees.key(fetch)) not in loaded:
                    loaded[key] = ir.Var(f"{load.buffer.name}_lanes", load.dtype)
                    super().print(ir.Let(loaded[key], fetch))
                names[fetch] = loaded[key]
        stmt = trees.substitute(stmt, names)
        for part in (stmt,) if is_copy else split((stmt,), lambda _: 1):
            super().print(part)

    def load(self, load: ir.Load) -> Code | None:
        if load.dtype.lanes > 1 and not self._is_wide(load):
            return None
        if load.buffer.storage not in self._watched or load.mask is not None:
            return super().load(load)
        value = called("tirlint::read", self._pointer(load, load.dtype), self._place(load))
        return value if load.dtype.lanes > 1 else self.arithmetic.from_memory(value, load.dtype)

    def store(self, store: ir.Store) -> str:
        if store.buffer.storage not in self._watched:
            return super().store(store)
        dtype = store.value.dtype
        value = self.arithmetic.to_memory(self.value(store.value), dtype)
        return str(called("tirlint::write", self._pointer(store, dtype), value, self._place(store)))

    # Races

    def _watch(self, launch: Launch) -> None:
        """Checked source keeps a history of each storage that threads share and some write."""
        written = trees.stored(*launch.body)
        self._watched = {}
        for buffer in (access.buffer for access in trees.accesses(*launch.body) if self.checked):
            if buffer.storage in written and buffer.storage not in self._private:
                size = buffer.dtype.bytes
                self._watched[buffer.storage] = min(size, self._watched.get(buffer.storage, size))
        for storage in self._watched:
            name = self.names.bind((storage, "history"), f"{storage.name}_history")
            self.line(f"static tirlint::History {name};")

    def _pointer(self, access: ir.Load | ir.Store, dtype: ir.DType) -> Code:
        first = contiguous(access) or access.indices[0]
        pointer = prefixed("&", self.element(access, first, dtype.lanes))
        return converted(f"{self.type(dtype)} *", pointer) if dtype.lanes > 1 else pointer

    def _place(self, access: ir.Load | ir.Store) -> str:
        storage = access.buffer.storage
        this, other = ("written", "used") if isinstance(access, ir.Store) else ("read", "written")
        message = f"element {{0}} of `{{name}}` is {this} here, and {other} by another thread"
        check = self.check(
            FaultKind.RACE, f"{message} with no barrier between", access, storage.name
        )
        is_shared = str(storage in self._shared).lower()
        history, start = self.names[storage, "history"], self.names[storage]
        return f"{{&{history}, {start}, {self._watched[storage]}, {is_shared}, {check}}}"


def _fetches(expr: ir.Expr) -> Iterator[tuple[ir.Expr, ir.Load]]:
    """What is evaluated in any case and is a load, padded alike in all lanes or not at all."""
    stack: list[ir.Node] = [expr]
    while stack:
        node = inner = stack.pop()
        while type(inner) is ir.Select and type(inner.otherwise) is ir.Broadcast:
            if inner.condition.dtype.lanes > 1:
                break
            inner = inner.then
        if isinstance(inner, ir.Load) and isinstance(node, ir.Expr):
            yield node, inner
        elif not isinstance(node, ir.Select | ir.LetIn):
            stack += reversed(trees.children(node))
