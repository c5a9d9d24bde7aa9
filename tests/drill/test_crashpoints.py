import pkgutil

from tests.drill.crashpoints import POINTS


def test_every_point_names_functions_that_exist():
    """A rename would otherwise show only when the drill starts."""
    for point in POINTS.values():
        assert callable(pkgutil.resolve_name(point.within))
        assert callable(pkgutil.resolve_name(point.step))
