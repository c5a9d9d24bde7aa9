from django.utils.translation import gettext as _

from core.errors import BerthError


class SignInRefused(BerthError):
    """Not for a wrong password. The sign-in page shows the message."""

    status = 403


class NotLinked(SignInRefused):
    """The provider vouches for someone who has no account. The page shows what an administrator needs to link one."""

    def __init__(self, message: str, issuer: str, subject: str) -> None:
        super().__init__("not_linked", message, issuer=issuer, subject=subject)


class ProviderFailed(SignInRefused):
    """The cause is for the log only: anyone can see this page."""

    status = 503

    def __init__(self) -> None:
        message = _(
            "Your organisation's sign-in service does not answer, or Berth cannot use its answer. "
            "Try again later. An administrator can find the cause in Berth's log."
        )
        super().__init__("provider_failed", message)
