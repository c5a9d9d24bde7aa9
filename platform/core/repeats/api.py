"""`Idempotency-Key` for the API's routes that create or issue something. A job keeps its own key in its row."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.views import APIView
from core.repeats.receipts import run_once

_HEADER = OpenApiParameter(
    "Idempotency-Key", str, "header", description="A repeat gets the first reply. With another request it gets 422."
)


def idempotent(post: Callable[..., Response]) -> Callable[..., Response]:
    """For a view's `post`. Put it above `extend_schema`."""

    @extend_schema(parameters=[_HEADER])
    @wraps(post)
    def guarded(view: APIView, request: Request, **kwargs: Any) -> Response:
        if not (key := request.headers.get(_HEADER.name)):
            return post(view, request, **kwargs)
        # With the credential in the key, a token cannot read a secret that was issued to another.
        credential = request.headers["Authorization"] if request.auth else request.session.session_key
        return run_once(
            key=[request.user.pk, credential, key],
            content=[request.get_full_path(), request.data],
            action=partial(post, view, request, **kwargs),
            record=lambda response: {"data": response.data, "status": response.status_code},
            replay=lambda reply, age: Response(**reply),
        )

    return guarded
