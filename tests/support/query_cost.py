"""Measures how much work the database does. Unlike time, that is the same in every run."""

from typing import NamedTuple

from django.db import connection
from django.test.utils import CaptureQueriesContext


class QueryCost(NamedTuple):
    queries: int
    steps: int  # A step is a row that MySQL reads, or ten of SQLite's instructions, which is about one row.


def measure_cost(work):
    with CaptureQueriesContext(connection) as queries:
        steps = _sqlite_steps(work) if connection.vendor == "sqlite" else _mysql_steps(work)
        return QueryCost(len(queries), steps)


def _sqlite_steps(work):
    ticks = []
    connection.connection.set_progress_handler(lambda: ticks.append(None), 10)
    try:
        work()
    finally:
        connection.connection.set_progress_handler(None, 0)
    return len(ticks)


def _mysql_steps(work):
    before = _rows_read()
    work()
    return _rows_read() - before


def _rows_read():
    cursor = connection.connection.cursor()
    cursor.execute("SHOW SESSION STATUS WHERE Variable_name RLIKE '^Handler_(read_|icp_attempts)'")
    return sum(int(count) for _, count in cursor.fetchall())
