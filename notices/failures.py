from core.outbound import printable_text
from notices.codes import Fault

PAUSE_SECONDS = 30


class NotDelivered(Exception):
    """`final`: another try would fare no better. `pause`: seconds for which to leave the whole destination alone."""

    def __init__(self, fault: Fault, detail: object = "", *, final: bool = False, pause: float = 0) -> None:
        super().__init__(fault, detail)
        self.fault, self.final, self.pause = fault, final, pause
        self.detail = printable_text(detail)
