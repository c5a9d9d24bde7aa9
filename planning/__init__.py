"""The scheduling rules as pure functions, with no Django and no I/O. docs/architecture.md lists the modules."""
