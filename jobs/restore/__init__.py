"""Brings a database that was restored from a backup into line with clusters that have moved on."""
