"""Each quick way to a flow agrees with the search among all stores."""

from itertools import product

import pytest
from support.kernels import kernel_of, script
from support.overwrites import overwriting
from support.soundness import chosen_seeds, noting

from tirlint import ir
from tirlint.arith import sets
from tirlint.ir.evaluate import value_at

KINDS = {"plain": {}, "sized": {"sized": True}, "threads": {"threads": True}}


def searched(polyhedra, load, stores):
    """The sources that are seen, and the instances that see none."""
    cells, now = (
        x.set_tuple_name(sets.Dim.in_, "read")
        for x in (polyhedra.cells(load), polyhedra.schedule(load))
    )
    order = [now, *map(polyhedra.schedule, stores)]
    seen, unwritten = sets.last_writes(cells, [*map(polyhedra.cells, stores)], order)
    name = f"A{load.number}"
    seen = [at.set_tuple_name(sets.Dim.in_, name) for at in seen]
    return live(zip(stores, seen, strict=True)), unwritten.set_tuple_name(name)


def live(sources):
    return {store: seen for store, seen in sources if not seen.is_empty()}


@pytest.mark.parametrize("kind", KINDS)
def test_a_flow_is_what_the_search_finds(kind):
    apart = 0
    for seed in chosen_seeds(range(6)):
        kernel = kernel_of(text := overwriting(seed, **KINDS[kind]))
        polyhedra = kernel.polyhedra
        for load in (x for x in kernel.accesses if kernel.stores(x.storage)):
            stores = kernel.stores(load.storage)
            flow, (sources, unwritten) = polyhedra.flow(load), searched(polyhedra, load, stores)
            with noting(seed, f"access {load.number} of\n{text}"):
                assert flow.unwritten.is_equal(unwritten)
                assert live(flow.sources).keys() == sources.keys()
                assert all(sources[x].is_equal(seen) for x, seen in live(flow.sources).items())
                for store in (x for x in stores if not polyhedra.may_meet(load, x)):
                    assert polyhedra.cells(load).range().is_disjoint(polyhedra.cells(store).range())
                    apart += 1
    assert apart > 100


def stores_as_run(body, values):
    for stmt in body:
        match stmt:
            case ir.For(var=var, start=start, stop=stop, step=step):
                by = value_at(step, values) if step else 1
                for value in range(value_at(start, values), value_at(stop, values), by):
                    yield from stores_as_run(stmt.body, values | {var: value})
            case ir.If(condition, then, otherwise):
                yield from stores_as_run(then if value_at(condition, values) else otherwise, values)
            case ir.Store():
                yield stmt, values


def test_timestamps_rise_as_the_kernel_runs():
    for seed in chosen_seeds(range(30)):
        kernel = kernel_of(overwriting(seed))
        times = [
            tuple(value_at(x, values) for x in kernel.polyhedra.timestamp(kernel.site(store)))
            for store, values in stores_as_run(kernel.function.body, {})
        ]
        assert times == sorted(set(times)), seed


def test_a_store_just_before_hides_no_later_store_of_an_earlier_turn():
    body = """
        for i in range(4):
            if i == 0:
                B[0] = 1
            A[i] = B[0]
            B[0] = 2
            B[0] = 3
    """
    kernel = kernel_of(script(body, A=4, B=1))
    (load,) = (x for x in kernel.accesses if not x.is_store)
    assert [store.value.value for store, _ in kernel.polyhedra.flow(load).sources] == [1, 3]


def test_an_access_that_is_not_placed_may_meet_any():
    body = """
        W = T.decl_buffer((4,), "int32x2", data=B.data)
        W[A[0]] = T.Broadcast(1, 2)
        B[7] = 2
    """
    kernel = kernel_of(script(body, A=4, B=8))
    stores = [x for x in kernel.accesses if x.is_store]
    assert all(kernel.polyhedra.may_meet(*pair) for pair in product(stores, stores))
