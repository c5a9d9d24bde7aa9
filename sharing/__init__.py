"""Describes how each device plugin shares cards. This package uses no Django and does no I/O."""
