"""Breaks the production stack while jobs go through it, and judges the outcome. See docs/deploying.md."""
