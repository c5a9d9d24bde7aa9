"""Reads the files that people write, such as site files and job files, so that each problem can name its line."""
