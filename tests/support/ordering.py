"""Which tests are slow, and how they are dealt to the workers."""

import pytest

SLOW = {
    "browser",
    "client",
    "controlplane",
    "drill",
    "hypothesis",
    "ldap",
    "mariadb",
    "mpi",
    "mysql",
    "nodes",
    "processes",
    "prometheus",
    "s3",
    "slow",
    "torch",
}
# Each group runs on one worker, so what it shares starts once. The longest comes first.
GROUPS = ("nodes", "browser", "controlplane", "client")


def markers_of(item):
    return {marker.name for marker in item.iter_markers()}


def is_slow(item):
    return bool(SLOW & markers_of(item))


def group_of(item):
    return next((name for name in GROUPS if name in markers_of(item)), None)


def slow_first(item):
    """Quick tests come last, so that the workers end together."""
    group = group_of(item)
    return GROUPS.index(group) if group else len(GROUPS) + (not is_slow(item))


def wants_only_quick(config):
    chose = config.option.markexpr or config.option.keyword or config.args_source is pytest.Config.ArgsSource.ARGS
    return not (chose or config.option.all)
