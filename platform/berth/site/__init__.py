"""The site file: clusters, device types, users and projects as text. `sections.py` is its format."""
