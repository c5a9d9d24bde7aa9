import time

from sandbox.runtime import TERMINATED, LogLine, Outcome


class Program:
    """A container that writes and ends when the test says so."""

    def __init__(self):
        self.lines, self.ending, self.last_words = [], None, []

    def say(self, *texts, partial=False, at=None):
        moment = at or time.time()
        self.lines += [LogLine(moment, text, partial) for text in texts]

    def exit(self, code=0):
        self.ending = Outcome(code)

    def output(self):
        return list(self.lines)

    def outcome(self):
        return self.ending

    def stop(self):
        if self.ending is None:
            self.say(*self.last_words)
            self.ending = TERMINATED


def start(lab, nodes=1, **fields):
    """Starts a job, and returns its id and its workers' programs in order."""
    programs = {}
    lab.runtime.start = lambda launch: programs.setdefault(launch.pod["metadata"]["name"], Program())
    job_id = lab.start(8, nodes, **fields)
    return job_id, *(programs[name] for name in sorted(programs))


def finish(lab, job_id, *programs):
    for program in programs:
        program.exit()
    lab.run_until(job_id, "succeeded")


def page(lab, job_id, **query):
    return lab.get(f"/jobs/{job_id}/logs", **query).json()


def download(lab, job_id, **query):
    return lab.get(f"/jobs/{job_id}/logs/download", **query).getvalue()


def until(condition, *, doing=lambda: None):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline, "it did not happen"
        doing()
        time.sleep(0.02)


def fail(*args, **kwargs):
    raise OSError("it is down")
