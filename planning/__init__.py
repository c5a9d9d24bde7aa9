"""Choices, fit, forecast and admission order: pure functions, with no Django and no I/O."""
