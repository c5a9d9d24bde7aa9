"""Only `jobs.lifecycle.transitions` changes a job's state."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES_THAT_MAY_IMPORT_JOBS = ("jobs", "usage", "web", "platform/berth", "platform/runner")
WRITERS = {"update", "update_row", "update_rows", "bulk_update", "update_or_create", "save", "setattr", "create", "Job"}


def names_the_state(node):
    return (isinstance(node, ast.keyword) and node.arg == "state") or getattr(node, "value", None) == "state"


def writes_state(node):
    if isinstance(node, ast.Attribute):  # An object's own `self.state` is not a job's, outside the model.
        return node.attr == "state" and isinstance(node.ctx, ast.Store) and getattr(node.value, "id", "") != "self"
    if isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", "")) in WRITERS:
        return any(names_the_state(part) for each in (*node.args, *node.keywords) for part in ast.walk(each))
    return isinstance(node, ast.Constant) and "UPDATE jobs_job" in str(node.value)


def has_state_write(source):
    return any(map(writes_state, ast.walk(ast.parse(source))))


def test_no_other_module_writes_the_state():
    files = [path for package in PACKAGES_THAT_MAY_IMPORT_JOBS for path in (ROOT / package).rglob("*.py")]
    writers = [str(path.relative_to(ROOT)) for path in files if has_state_write(path.read_text())]
    assert writers == ["jobs/lifecycle/transitions.py"]


@pytest.mark.parametrize(
    ("source", "is_write"),
    [
        ("job.state = State.FAILED", True),
        ("jobs.filter(held=True).update(state='failed')", True),
        ("update_row(job, state=state)", True),
        ("update_rows([(job, {'state': state}) for job in jobs])", True),
        ("Job.objects.bulk_update(jobs, ['state'])", True),
        ("job.save(update_fields=['state'])", True),
        ("cursor.execute('UPDATE jobs_job SET state = %s', [state])", True),
        ("jobs.filter(state=State.QUEUED).update(reasons=[])", False),
        ("update_rows([(job, {'reasons': []}) for job in jobs if job.state == State.QUEUED])", False),
    ],
)
def test_each_way_to_write_it_is_recognised(source, is_write):
    assert has_state_write(source) is is_write
