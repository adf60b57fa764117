"""What a run that names no ops checks, in which order, and by which routes."""

import sys
from collections import Counter, defaultdict

import pytest
from handwritten import bind, case_of, f32

from difftest.campaign.broad import BatchSort, BroadPlan
from difftest.catalog.paths import taking_programs
from difftest.generate import dense, loosened, sweep
from difftest.ops.registry import COMMON, OPS, calls
from difftest.oracle import reference
from difftest.runner import installs, probing
from difftest.runner.installs import Install


def plan_on(tvm, paths=None):
    return BroadPlan(6, {tvm: paths or taking_programs(tvm.paths)}, tuple(OPS), {})


def test_no_batch_of_either_sort_is_skipped_or_made_twice_and_the_dense_ones_come_early(current):
    numbers, plan = defaultdict(list), plan_on(current)
    for turn in range(200):
        sort, number = plan._sort(turn)
        numbers[sort].append(number)
    assert all(taken == list(range(len(taken))) for taken in numbers.values())
    early, late = (Counter(plan._sort(turn)[0] for turn in range(start, start + 12)) for start in (1, 100))
    assert (early[BatchSort.DENSE], late[BatchSort.DENSE]) == (8, 4)


def test_a_run_begins_with_the_smallest_program_of_its_opening(current):
    sizes = [len(calls(case.program)) for case in plan_on(current).batch(0)]
    assert sizes[0] == min(sizes) < max(sizes)


def test_a_dense_batch_takes_fewer_paths_unless_they_were_singled_out(current):
    assert plan_on(current)._paths_at(1, 0)[current] == ["relax.vm", "relax.json", "relax.text"]
    assert plan_on(current)._paths_at(3, 0)[current] == taking_programs(current.paths)
    assert plan_on(current, ["relax.reload"])._paths_at(1, 0)[current] == ["relax.reload"]


def test_enough_builds_are_optimized_and_every_path_has_stock_ones(tvm):
    plan, case = plan_on(tvm), case_of(bind("y = exp x"), x=f32(1))
    routes, by_path = Counter(), defaultdict(Counter)
    for index in range(1, 200):
        for position in range(70):
            route = plan._route_at(case, index, position)
            routes[route] += 1
            for path in plan._paths_at(index, position)[tvm]:
                by_path[path][route] += 1
    assert routes["stock"] + routes["optimized"] >= 0.15 * routes.total()
    assert list(by_path) and set(by_path) == set(taking_programs(tvm.paths))
    assert all(own["stock"] >= 0.03 * own.total() for own in by_path.values())


def test_a_fault_of_optimized_builds_shows_on_the_optimized_route(session, planted, monkeypatch, tmp_path):
    monkeypatch.setenv("DIFFTEST_HOME", str(tmp_path))
    env = dict(planted.install.env) | {"PLANTED_FAULTS": "optimized-only"}
    installs.save(Install("optimizing", sys.executable, env))
    tvm, case = probing.probe(installs.find("optimizing")), case_of(bind("y = floor x"), x=f32(1.5))
    paths = ["relax.vm", "relax.vm-compiled", "relax.reload"]
    for route, status in (("fast", "compared"), ("optimized", "wrong-value"), ("stock", "wrong-value")):
        assert {verdict.status for verdict in session.check(tvm, case, paths, route)} == {status}
    session.worker(tvm).close()


@pytest.mark.parametrize(
    ("edge", "is_at_it"),
    [
        (0, lambda shape: 260 in shape),
        (1, lambda shape: 0 in shape),
        (2, lambda shape: not shape),
        (3, lambda shape: len(shape) == 5),
    ],
    ids=["long", "empty", "scalar", "rank-five"],
)
def test_one_round_takes_most_ops_to_an_edge(edge, is_at_it):
    reached = set()
    for turn in range(len(OPS) // sweep.LINKS + 1):
        program = sweep.edge_tour(2, 4 * turn + edge).program
        types = program.types()
        for binding in program.tensor_ops():
            if any(is_at_it(types[arg].shape) for arg in binding.args):
                reached.add(binding.op)
    assert len(reached) > len(OPS) / 2


def test_seven_dense_batches_chain_nearly_every_pair_of_common_ops():
    """The rest do not fit, as a comparison and a convolution do not."""
    pairs = set()
    for number in range(7):
        for case in dense.batch(3, number):
            makers = {}
            for binding in case.program.main.bindings:
                makers[binding.name] = makers.get(binding.args[0]) if binding.op == "item" else binding.op
                pairs.update((makers.get(arg), binding.op) for arg in binding.args)
    assert sum(set(pair) <= set(COMMON) for pair in pairs) > 0.88 * len(COMMON) ** 2


def test_a_plain_chain_has_the_producer_on_both_sides_and_no_call_that_does_nothing():
    ops, sides = ("exp", "subtract", "concat", "reshape"), set()
    for position in range(2):  # One round of the pairs.
        program = sweep.pairs(4, position, ops, plain=True).program
        types, makers = program.types(), {b.name: b.op for b in program.walk()}
        for b in program.tensor_ops():
            assert b.op not in ("concat", "reshape") or b.type != types[b.args[0]]
            if b.op == "subtract":
                sides.update((makers[arg], side) for side, arg in enumerate(b.args) if arg in makers)
    assert sides >= {(op, side) for op in ("exp", "concat", "reshape") for side in (0, 1)}


@pytest.mark.parametrize(
    ("tour", "is_loose"),
    [(loosened.with_symbols, lambda dim: not isinstance(dim, int)), (loosened.emptied, lambda dim: dim == 0)],
    ids=["symbolic", "empty"],
)
def test_ops_whose_samplers_want_fixed_sizes_get_loose_ones_too(tour, is_loose):
    ops, reached = (
        ("gather_nd", "scatter_elements", "quantize", "topk", "nn.conv2d", "vision.roi_align"),
        set(),
    )
    for case in filter(None, (tour(1, position, ops) for position in range(10))):
        assert reference.validated(case).digest == case.digest
        types = case.program.types()
        for b in case.program.tensor_ops():
            assert any(is_loose(dim) for arg in b.args for dim in types[arg].shape)
            reached.add(b.op)
    assert reached == set(ops)


def test_each_operand_in_turn_is_a_constant():
    program = loosened.with_constants(1, 0, ("where",)).program
    constants = {b.name for b in program.walk() if b.op == "const"}
    kinds = {tuple(arg in constants for arg in b.args) for b in program.tensor_ops()}
    assert kinds >= {(True, False, False), (False, True, False), (False, False, True)}
