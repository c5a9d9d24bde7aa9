"""What a job is doing, on standard error while somebody waits for it."""

from typing import TYPE_CHECKING, Self

from berth_client.cli import messages, terminal
from berth_client.jobs import Job

if TYPE_CHECKING:
    from rich.live import Live


class StatusLine:
    """One line that is redrawn on a terminal. Elsewhere, a line for each change of state or reason."""

    def __init__(self, *, alone: bool) -> None:
        self._alone = alone
        self._live: Live | None = None
        self._last: tuple[str, ...] = ()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.hide()

    def update(self, job: Job) -> None:
        whole_array = job.leads_array and not self._alone
        if job.finished and not whole_array:
            return
        summary, reasons = messages.summary(job, alone=self._alone), [] if whole_array else job.reasons
        words = [summary, *(reason.message for reason in reasons)]
        if not whole_array:
            words += messages.expectation(job) if job.state == "queued" else []
        if terminal.console(errors=True).is_interactive:
            self._draw(" ".join([*words, "" if whole_array else messages.run_time(job)]).rstrip())
        elif (gist := (summary, *(reason.code for reason in reasons))) != self._last:
            self._last = gist
            terminal.say(" ".join(words))

    def hide(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def _draw(self, line: str) -> None:
        from rich.live import Live
        from rich.spinner import Spinner

        if self._live is None:
            self._spinner = Spinner("line")
            console = terminal.console(errors=True)
            self._live = Live(self._spinner, console=console, transient=True, redirect_stdout=False)
            self._live.start()
        self._spinner.update(text=terminal.text(line))
