"""Turns away requests that are too large or too many, before any work is done for them."""
