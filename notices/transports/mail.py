import smtplib
from contextlib import suppress
from urllib.parse import urlsplit

from django.conf import settings
from django.core.mail import EmailMessage, get_connection

from accounts.models import User
from notices.codes import Fault
from notices.failures import PAUSE_SECONDS, NotDelivered
from notices.models import Delivery


def mail(delivery: Delivery, user: User) -> None:
    if not settings.BERTH_EMAIL_ON:
        raise NotDelivered(Fault.EMAIL_OFF, final=True)
    if not (user.is_active and user.email):
        raise NotDelivered(Fault.NO_ADDRESS, final=True)
    headers = {
        "Message-ID": f"<{delivery.message_id}@{urlsplit(settings.BERTH_URL).hostname}>",
        "Auto-Submitted": "auto-generated",  # Asks for no out-of-office reply.
    }
    server = get_connection(timeout=settings.BERTH_NOTICE_TIMEOUT)
    try:
        server.open()
        server.send_messages([EmailMessage(delivery.subject, delivery.body, to=[user.email], headers=headers)])
    except smtplib.SMTPRecipientsRefused as error:
        code, text = next(iter(error.recipients.values()))
        raise NotDelivered(Fault.REFUSED, _answer(code, text), final=code >= 500) from None
    except smtplib.SMTPDataError as error:
        answer = _answer(error.smtp_code, error.smtp_error)
        raise NotDelivered(Fault.REFUSED, answer, final=error.smtp_code >= 500) from None
    except smtplib.SMTPResponseException as error:  # Of Berth's password or sender, which can be put right.
        raise NotDelivered(Fault.REFUSED, _answer(error.smtp_code, error.smtp_error), pause=PAUSE_SECONDS) from None
    except OSError as error:
        raise NotDelivered(Fault.UNREACHABLE, error, pause=PAUSE_SECONDS) from None
    finally:
        with suppress(OSError):  # A message that was accepted is sent, however the goodbye goes.
            server.close()


def _answer(code: int, text: bytes | str) -> str:
    return f"SMTP {code} {text.decode(errors='replace') if isinstance(text, bytes) else text}"
