"""Secrets and signatures as the Standard Webhooks specification has them."""

import base64
import hmac
import secrets
from datetime import timedelta

from django.utils import timezone
from django.views.decorators.debug import sensitive_variables

from accounts.secrets import decrypt, encrypt
from notices.codes import Fault
from notices.failures import NotDelivered
from notices.models import Webhook

OVERLAP = timedelta(hours=24)  # A replaced secret signs too for this long, so that the receiver can change over.


@sensitive_variables()
def new_secret() -> tuple[str, str]:
    """As it is shown, and as it is stored."""
    key = secrets.token_bytes(32)
    return f"whsec_{base64.b64encode(key).decode()}", encrypt(key)


@sensitive_variables()
def signed_headers(webhook: Webhook, message_id: str, body: bytes) -> dict[str, str]:
    now = timezone.now()
    timestamp = str(int(now.timestamp()))
    if (key := decrypt(webhook.ciphertext)) is None:
        raise NotDelivered(Fault.SECRET_UNREADABLE)
    former = decrypt(webhook.former_ciphertext) if now < webhook.secret_made_at + OVERLAP else None
    content = f"{message_id}.{timestamp}.".encode() + body
    digests = [hmac.digest(each, content, "sha256") for each in (key, former) if each]
    signatures = " ".join(f"v1,{base64.b64encode(digest).decode()}" for digest in digests)
    return {"webhook-id": message_id, "webhook-timestamp": timestamp, "webhook-signature": signatures}
