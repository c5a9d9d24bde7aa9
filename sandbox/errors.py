from sandbox.objects import Json


class ApiError(Exception):
    """A refusal. `status` is the HTTP status; `reason` and `message` are those of the Status object."""

    def __init__(self, status: int, reason: str = "", message: str = "") -> None:
        super().__init__(f"{status} {reason}: {message}")
        self.status = status
        self.reason = reason
        self.message = message

    def as_status(self) -> Json:
        details = {"status": "Failure", "message": self.message, "reason": self.reason, "code": self.status}
        return {"kind": "Status", "apiVersion": "v1", "metadata": {}, **details}
