from core import units


def amount(value: float) -> str:
    if 0 < value < 0.005:
        return "< 0.01"
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 1 if value >= 10 else 2):g}"


def percent(fraction: float) -> str:
    return f"{round(100 * fraction, 1 if fraction < 0.1 else 0):g}%"


def wait(seconds: float) -> str:
    """In two units at most."""
    unit = 1 if seconds < 60 else 60 if seconds < 86400 else 3600
    return units.format_duration(round(seconds / unit) * unit) or "0"
