"""A shuffle of any number of vectors, as calls of `__builtin_shufflevector`, which takes two."""

from __future__ import annotations

from collections.abc import Sequence

from tirlint import ir
from tirlint.backends.emitter.code import Code, called, converted
from tirlint.backends.emitter.vectors import Vectors
from tirlint.backends.lowering.lanes import lane_origins

_ANY = -1


def permutation(shuffle: ir.Shuffle, vectors: Vectors) -> Code:
    """Each source (`v0`, `v1`, ...) is brought to one length, and merged into those before it."""
    sources = [vector.dtype for vector in shuffle.vectors]
    origins = lane_origins(shuffle.vectors)
    wanted = [origins[at] for at in shuffle.lanes]
    size = max(map(vectors.stored_lanes, (shuffle.dtype, *sources)))

    def chosen(first: Code, second: Code, lanes: Sequence[int], count: int) -> Code:
        spare = [_ANY] * (count - len(lanes))
        call = called("__builtin_shufflevector", first, second, *lanes, *spare)
        return converted(vectors.type(shuffle.dtype.with_lanes(count)), call)

    def lengthened(n: int) -> Code:
        """By doubling: GCC makes a longer step through the stack."""
        code, count = Code(f"v{n}"), vectors.stored_lanes(sources[n])
        if sources[n].lanes == 1:
            return vectors.gathered([code] * size, shuffle.dtype.with_lanes(size))
        while count < size:
            code, count = chosen(code, code, range(count), 2 * count), 2 * count
        return code

    merged, places = lengthened(0), [at if n == 0 else _ANY for n, at in wanted]
    for source in range(1, len(sources)):
        lanes = [size + at if n == source else places[i] for i, (n, at) in enumerate(wanted)]
        merged = chosen(merged, lengthened(source), lanes, size)
        places = [i if n <= source else _ANY for i, (n, _) in enumerate(wanted)]
    if len(sources) > 1 and size == vectors.stored_lanes(shuffle.dtype):
        return merged
    return chosen(merged, merged, places, vectors.stored_lanes(shuffle.dtype))
