"""Breaks the production stack while jobs go through it, and checks the outcome. See docs/drill.md."""
