"""Detects a database that was restored from a backup, and reconciles it with clusters that have moved on."""
