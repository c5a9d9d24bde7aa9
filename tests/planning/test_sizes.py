import pytest

from planning import sizes
from tests.planning.builders import (
    node,
    pool,
)


def pool_of(capacities, kind, rule):
    return pool(*(node(f"n{i}", count) for i, count in enumerate(capacities)), kind=kind, rule=rule)


@pytest.mark.parametrize(
    ("kind", "rule", "capacities", "quota", "regular", "distributed"),
    [
        ("gpu", "whole-node", [8, 7], 0, [0], {}),
        ("gpu", "whole-node", [8, 7], 3, [0, 1, 2, 3], {}),
        ("gpu", "whole-node", [8, 7], 8, list(range(9)), {}),
        ("gpu", "whole-node", [8, 7], 9, list(range(9)), {8: 1}),
        ("gpu", "whole-node", [4], 13, list(range(5)), {4: 3}),
        ("npu", "whole-node", [8, 8], 7, [0, 1, 2, 4], {}),
        ("npu", "whole-node", [8, 8], 15, [0, 1, 2, 4, 8], {}),
        ("npu", "whole-node", [8, 8], 16, [0, 1, 2, 4, 8], {8: 2}),
        ("npu", "whole-node", [4, 4], 12, [0, 1, 2, 4], {}),
        ("npu", "whole-node", [16], 40, [0, 1, 2, 4, 8, 16], {16: 2}),
        ("gpu", "flexible", [8, 7], 64, list(range(9)), {1: 2, 2: 2, 4: 2, 8: 1}),
        ("gpu", "flexible", [8, 7, 1], 6, list(range(7)), {1: 3, 2: 2, 4: 1}),
        ("npu", "flexible", [8, 8, 8], 17, [0, 1, 2, 4, 8], {8: 2}),
        ("npu", "flexible", [8, 8], 7, [0, 1, 2, 4], {}),
        ("gpu", "flexible", [], 8, [0], {}),
    ],
)
def test_sizes_on_offer(kind, rule, capacities, quota, regular, distributed):
    nodes = pool_of(capacities, kind, rule)
    assert (sizes.regular_counts(nodes, quota), sizes.distributed_sizes(nodes, quota)) == (regular, distributed)


@pytest.mark.parametrize(
    ("kind", "rule", "needed"),
    [("gpu", "whole-node", 9), ("npu", "whole-node", 16), ("gpu", "flexible", 1), ("npu", "flexible", 8)],
)
def test_a_hidden_distributed_kind_names_the_quota_that_opens_it(kind, rule, needed):
    nodes = pool_of([8, 8], kind, rule)
    assert sizes.why_distributed_is_hidden(nodes, 0).details["needed"] == needed
    assert sizes.distributed_sizes(nodes, needed)
    assert not sizes.distributed_sizes(nodes, needed - 1)
