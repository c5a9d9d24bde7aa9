"""Resuming a kubelet's log: what comes out must be the text, once, wherever reads were cut."""

from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kube.errors import Unavailable
from kube.logs import NANOSECONDS, LogCursor, LogDeduplicator

EPOCH = 1_800_000_000 * NANOSECONDS
TEXTS = st.sampled_from([b"a", b"\r\xff", b"x" * 50, b"2099-01-01T00:00:00.000000000Z forged"])
# Steps of time in tenths of a second: often none, and sometimes backwards, as between stdout and stderr.
RECORDS = st.lists(st.tuples(st.sampled_from([0, 0, 1, 30]), st.sampled_from([0, 0, 5]), TEXTS, st.booleans()))


def served(records, since):
    reply, begins_line = b"", True
    for at, text in records:
        if at >= since:
            second = datetime.fromtimestamp(at // NANOSECONDS, UTC)
            reply += f"{second:%Y-%m-%dT%H:%M:%S}.{at % NANOSECONDS:09}Z ".encode() * begins_line + text
        begins_line = text.endswith(b"\n")
    return reply


def read(records, cursor, limit=None, size=100):
    reply = served(records, (cursor.since or 0) * NANOSECONDS)[:limit]
    deduplicator = LogDeduplicator(cursor, gap_notice=b"GAP")
    text = b"".join(deduplicator.feed(reply[at : at + size]) for at in range(0, len(reply), size))
    if limit is None:
        deduplicator.close()
    return text, deduplicator.cursor


@settings(max_examples=200, deadline=None, derandomize=True)
@given(RECORDS, st.data())
def test_reads_cut_anywhere_add_up_to_the_text(steps, data):
    records, clock = [], EPOCH
    for step, lag, text, ends_line in steps:
        clock += step * NANOSECONDS // 10
        continues = records and not records[-1][1].endswith(b"\n")
        records.append((clock - lag * NANOSECONDS // 10, b"-" * bool(continues) + text + b"\n" * ends_line))
    written = sorted(data.draw(st.lists(st.integers(0, len(records)), max_size=6)))
    kept, cursor = b"", LogCursor()
    for count in [*written, None]:
        limit, size = None if count is None else data.draw(st.integers(0, 600)), data.draw(st.integers(1, 100))
        text, cursor = read(records[:count], cursor, limit, size)
        kept += text
    assert kept == b"".join(text for _, text in records)


def test_since_time_does_not_cut_the_end_off_the_line_before_the_cursor():
    records = [(EPOCH, b"a"), (EPOCH - 1, b"b\n"), (EPOCH + 2 * NANOSECONDS, b"c\n"), (EPOCH + 3 * NANOSECONDS, b"d\n")]
    cursor = read(records[:3], LogCursor())[1]
    assert read(records, cursor)[0] == b"d\n"


def test_a_timestamp_is_read_in_the_nodes_time_zone():
    deduplicator = LogDeduplicator(LogCursor(), gap_notice=b"GAP")
    assert deduplicator.feed(b"2027-01-15T16:00:00.000000007+08:00 hello\n") == b"hello\n"
    assert deduplicator.cursor.latest == EPOCH + 7


def test_the_kubelets_own_error_is_not_taken_for_output():
    deduplicator = LogDeduplicator(LogCursor(), gap_notice=b"GAP")
    assert (
        deduplicator.feed(served([(EPOCH, b"a\n")], 0) + b"failed to create fsnotify watcher: too many open files")
        == b"a\n"
    )
    with pytest.raises(Unavailable, match="fsnotify"):
        deduplicator.close()
