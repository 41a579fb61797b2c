"""Slow kernels as TVM prints them, each with the ONNX operator that computes the same."""

from __future__ import annotations

from dataclasses import dataclass, field
from textwrap import dedent, indent

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Case:
    title: str
    body: str
    shapes: tuple[Shape, ...]  # The inputs, then the output.
    operator: str
    attributes: dict[str, object] = field(default_factory=dict)
    dtype: str = "float32"
    output_dtype: str = ""
    products: int = 0  # Float multiply-adds, those with padding included.

    @property
    def dtypes(self) -> list[str]:
        return [*[self.dtype] * (len(self.shapes) - 1), self.output_dtype or self.dtype]

    @property
    def text(self) -> str:
        names = [*["X", "W"][: len(self.shapes) - 1], "Y"]
        parameters = ", ".join(
            f'{name}: T.Buffer({shape}, "{dtype}")'
            for name, shape, dtype in zip(names, self.shapes, self.dtypes, strict=True)
        )
        head = f"@T.prim_func(s_tir=True)\ndef kernel({parameters}):\n"
        body = 'T.func_attr({"tirx.noalias": True})' + dedent(self.body)
        return head + indent(body, "    ").rstrip() + "\n"


def inside(size: int, pad: int, *indexes: str) -> str:
    return " and ".join(f"{pad} <= {index} and {index} < {size + pad}" for index in indexes)


def convolution(inputs: int, outputs: int, size: int, dilation: int = 1, stride: int = 1) -> Case:
    """3 x 3, with a padded copy of the image and a copy of the weights spread out by zeros."""
    span, padded = 2 * dilation + 1, size + 2 * dilation
    side = (size - 1) // stride + 1
    body = f"""
    P = T.alloc_buffer(({inputs}, {padded}, {padded}))
    D = T.alloc_buffer(({outputs}, {inputs}, {span}, {span}))
    for c, y, x in T.grid({inputs}, {padded}, {padded}):
        P[c, y, x] = T.if_then_else({inside(size, dilation, "y", "x")},
                                    X[0, c, y - {dilation}, x - {dilation}], T.float32(0))
    for f, c, a, b in T.grid({outputs}, {inputs}, {span}, {span}):
        D[f, c, a, b] = T.if_then_else(a % {dilation} == 0 and b % {dilation} == 0,
                                       W[f, c, a // {dilation}, b // {dilation}], T.float32(0))
    for f, y, x, c, a, b in T.grid({outputs}, {side}, {side}, {inputs}, {span}, {span}):
        if c == 0 and a == 0 and b == 0:
            Y[0, f, y, x] = T.float32(0)
        Y[0, f, y, x] = Y[0, f, y, x] + P[c, y * {stride} + a, x * {stride} + b] * D[f, c, a, b]
    """
    kind = f"dilation {dilation}" if dilation > 1 else f"stride {stride}"
    return Case(
        f"conv 3x3, {kind}, {inputs} to {outputs}, {size}x{size}",
        body,
        ((1, inputs, size, size), (outputs, inputs, 3, 3), (1, outputs, side, side)),
        "Conv",
        {"dilations": [dilation] * 2, "pads": [dilation] * 4, "strides": [stride] * 2},
        products=outputs * side * side * inputs * 9,
    )


def transposed(inputs: int, outputs: int, size: int, taps: int) -> Case:
    """Stride 2 and padding 1, as a convolution of an image with zeros put between its pixels."""
    edge, side = taps - 2, 2 * size + taps - 4
    spread, last = side + taps - 1, taps - 1
    body = f"""
    S = T.alloc_buffer(({inputs}, {spread}, {spread}))
    for c, y, x in T.grid({inputs}, {spread}, {spread}):
        S[c, y, x] = T.if_then_else({inside(2 * size - 1, edge, "y", "x")}
                                    and (y - {edge}) % 2 == 0 and (x - {edge}) % 2 == 0,
                                    X[0, c, (y - {edge}) // 2, (x - {edge}) // 2], T.float32(0))
    for f, y, x in T.grid({outputs}, {side}, {side}):
        Y[0, f, y, x] = T.float32(0)
        for c, a, b in T.grid({inputs}, {taps}, {taps}):
            Y[0, f, y, x] = Y[0, f, y, x] + S[c, y + a, x + b] * W[c, f, {last} - a, {last} - b]
    """
    return Case(
        f"transposed conv {taps}x{taps}, {inputs} to {outputs}, {size}x{size}",
        body,
        ((1, inputs, size, size), (inputs, outputs, taps, taps), (1, outputs, side, side)),
        "ConvTranspose",
        {"strides": [2, 2], "pads": [1] * 4},
        products=inputs * outputs * size * size * taps * taps,
    )


def matmul(rows: int, columns: int, depth: int) -> Case:
    """In 32 x 32 tiles that do not divide it."""
    body = f"""
    for i_0, j_0, k, i_1, j_1 in T.grid({-(-rows // 32)}, {-(-columns // 32)}, {depth}, 32, 32):
        i: T.let[T.int32] = i_0 * 32 + i_1
        j: T.let[T.int32] = j_0 * 32 + j_1
        if i < {rows} and j < {columns}:
            if k == 0:
                Y[i, j] = T.float32(0)
            Y[i, j] = Y[i, j] + X[i, k] * W[k, j]
    """
    shapes = (rows, depth), (depth, columns), (rows, columns)
    title = f"matmul {rows} x {columns} x {depth}"
    return Case(title, body, shapes, "MatMul", products=rows * columns * depth)


def depthwise(channels: int, size: int) -> Case:
    body = f"""
    for c, y, x in T.grid({channels}, {size}, {size}):
        Y[0, c, y, x] = T.float32(0)
        for a, b in T.grid(3, 3):
            Y[0, c, y, x] = Y[0, c, y, x] + W[c, 0, a, b] * T.if_then_else(
                {inside(size, 1, "y + a", "x + b")}, X[0, c, y + a - 1, x + b - 1], T.float32(0))
    """
    image = (1, channels, size, size)
    return Case(
        f"depthwise conv 3x3, {channels} channels, {size}x{size}",
        body,
        (image, (channels, 1, 3, 3), image),
        "Conv",
        {"group": channels, "pads": [1] * 4},
        products=channels * size * size * 9,
    )


def max_pool(batch: int, size: int, channels: int, taps: int) -> Case:
    """Channels last, with all four loops fused and then split by 256."""
    count, pad = batch * size * size * channels, taps // 2
    body = f"""
    best = T.alloc_local((1,), "int8")
    for o, i in T.grid({-(-count // 256)}, 256):
        if o * 256 + i < {count}:
            n: T.let[T.int32] = (o * 256 + i) // {size * size * channels}
            y: T.let[T.int32] = (o * 256 + i) // {size * channels} % {size}
            x: T.let[T.int32] = (o * 256 + i) // {channels} % {size}
            c: T.let[T.int32] = (o * 256 + i) % {channels}
            best[0] = T.int8(-128)
            for a, b in T.grid({taps}, {taps}):
                best[0] = T.max(best[0], T.if_then_else({inside(size, pad, "y + a", "x + b")},
                                X[n, y + a - {pad}, x + b - {pad}, c], T.int8(-128)))
            Y[n, y, x, c] = best[0]
    """
    return Case(
        f"int8 max pool {taps}x{taps}, {batch} x {size}x{size} x {channels}",
        body,
        ((batch, size, size, channels),) * 2,
        "NhwcMaxPool",
        {"domain": "com.microsoft", "kernel_shape": [taps] * 2, "pads": [pad] * 4},
        "int8",
    )


def integer_convolution(inputs: int, outputs: int, side: int, total: str) -> Case:
    body = f"""
    for f, y, x in T.grid({outputs}, {side}, {side}):
        Y[0, f, y, x] = T.{total}(0)
        for c, a, b in T.grid({inputs}, 3, 3):
            Y[0, f, y, x] = Y[0, f, y, x] + (
                T.Cast("{total}", X[0, c, y + a, x + b]) * T.Cast("{total}", W[f, c, a, b]))
    """
    shapes = (1, inputs, side + 2, side + 2), (outputs, inputs, 3, 3), (1, outputs, side, side)
    title = f"int8 conv 3x3 into {total}, {inputs} to {outputs}, {side}x{side}"
    return Case(title, body, shapes, "ConvInteger", {}, "int8", total)


CASES = (
    convolution(128, 128, 28, dilation=2),
    convolution(64, 96, 33, dilation=6),
    convolution(16, 32, 49, dilation=18),
    convolution(256, 256, 7),
    convolution(32, 64, 56, stride=2),
    transposed(128, 64, 14, taps=4),
    transposed(48, 24, 20, taps=3),
    matmul(300, 300, 300),
    matmul(100, 1000, 333),
    depthwise(96, 56),
    max_pool(8, 28, 200, taps=3),
    integer_convolution(64, 96, 32, "int8"),
    integer_convolution(64, 96, 32, "int32"),
)
