"""The site file, which describes clusters, device types, users and projects, and the administrators' API.

`schema` defines the format, and `services.site_apply` applies a file.
"""
