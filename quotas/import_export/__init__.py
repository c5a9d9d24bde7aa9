"""Imports and exports quotas as CSV or XLSX.

`tables` reads a file into cells, `columns` finds the quota columns, and `importing` plans and writes the changes.
"""
