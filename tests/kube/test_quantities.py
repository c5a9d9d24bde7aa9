import pytest
from hypothesis import given
from hypothesis import strategies as st

from kube.quantities import format_amount, parse_amount


@pytest.mark.parametrize(
    ("resource", "text", "amount"),
    [
        ("cpu", "1", 1000),
        ("cpu", "0.1", 100),
        ("cpu", ".5", 500),
        ("cpu", "2.", 2000),
        ("cpu", "+3", 3000),
        ("cpu", "95500m", 95500),
        ("cpu", "1500u", 2),
        ("cpu", "1n", 1),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "129M", 129_000_000),
        ("memory", "129e6", 129_000_000),
        ("memory", "1E3", 1000),
        ("memory", "1E", 10**18),
        ("memory", "128974848000m", 128974848),
        ("memory", "9007199254740993", 2**53 + 1),
        ("nvidia.com/gpu", "1k", 1000),
        ("nvidia.com/gpu", "8000m", 8),
    ],
)
def test_legal_quantities_are_read_exactly(resource, text, amount):
    assert parse_amount(resource, text) == amount


@pytest.mark.parametrize("text", ["", "lots", "-1", "1K", "1GB", "1 Gi", "NaN", "Infinity", "1_000", "1e99", "1\n"])
def test_anything_else_is_an_error(text):
    with pytest.raises(ValueError, match="memory"):
        parse_amount("memory", text)


@given(st.sampled_from(["cpu", "memory", "pods"]), st.integers(0, 2**20), st.sampled_from([1, 1000, 2**20, 2**30]))
def test_a_formatted_amount_reads_back(resource, count, unit):
    assert parse_amount(resource, format_amount(resource, count * unit)) == count * unit
