"""Every failure as a status and an error object in OpenAI's shape."""

import logging
import traceback
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from marc_engine.errors import InputError, MarcError, PromptTooLongError
from marc_engine.server.shapes import ErrorReply, to_json

log = logging.getLogger("marc_engine.server")

HUNG_UP = 499
"""For the log and the metrics: no client is left to read it."""
_NO_PATH = "no such path: a chat client posts to /v1/chat/completions, and /openapi.json lists the others"
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ApiError(HTTPException):
    """A refusal, sent in OpenAI's shape. Raise it in a route or a hook of your own.

    Args:
        status: The HTTP status.
        message: What the client is told.
        param: The request's field that is at fault.
        code: A name for the cause, for programs to test.
        headers: Added to the response.
    """

    def __init__(
        self,
        status: int,
        message: str,
        param: str | None = None,
        code: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(status, message, headers)
        self.param, self.code = param, code

    @property
    def body(self) -> ErrorReply:
        usual = "server_error" if self.status_code >= 500 else "invalid_request_error"
        kind = _TYPES.get(self.status_code, usual)
        return {"error": {"message": self.detail, "type": kind, "param": self.param, "code": self.code}}

    def response(self) -> Response:
        return Response(to_json(self.body), self.status_code, self.headers, "application/json")


def explain(error: Exception) -> ApiError:
    """What the client is told. A bug is logged without its message, which may quote the request."""
    match error:
        case ApiError():
            return error
        case ClientDisconnect() | HTTPException(__cause__=ClientDisconnect()):
            return ApiError(HUNG_UP, "the client hung up")
        case HTTPException(status_code=404, detail="Not Found"):
            return ApiError(404, _NO_PATH, code="unknown_url")
        case HTTPException():
            return ApiError(error.status_code, error.detail, headers=error.headers)
        case RequestValidationError():
            return _invalid(error)
        case PromptTooLongError():
            return ApiError(400, str(error), code="context_length_exceeded")
        case InputError():
            return ApiError(400, str(error))
        case MarcError():
            return ApiError(503, str(error), code="model_unavailable")
    log.error("%s in\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)).rstrip())
    return ApiError(500, "the server failed on this request; its log says where")


def _invalid(error: RequestValidationError) -> ApiError:
    """Of a union's faults, the one that reaches deepest is about the member that was meant."""
    if isinstance(error.body, bytes):
        return ApiError(400, "send the body as JSON, with Content-Type: application/json")
    fault = max(error.errors()[:100], key=lambda fault: len(_field(fault, error.body)))
    if fault["type"] == "json_invalid":
        return ApiError(400, f"the body is not JSON: {fault['ctx']['error']} at character {fault['loc'][1]}")
    param = "".join(_field(fault, error.body)).lstrip(".")[:200] or None
    if fault["type"] == "extra_forbidden":
        return ApiError(400, f"{param} is not supported", param, "unsupported_parameter")
    return ApiError(400, f"{param or 'the body'}: {fault['msg'].removeprefix('Value error, ')}", param)


def _field(fault: Mapping[str, Any], body: Any) -> Sequence[str]:
    """The steps to the field, as in `.messages`, `[0]`. Pydantic's also name the members of unions."""
    source, *location = fault["loc"]
    steps = []
    for number, key in enumerate(location, 1):
        if isinstance(body, list) and isinstance(key, int):
            steps.append(f"[{key}]")
            body = body[key]
        elif isinstance(body, dict) and key in body:
            steps.append(f".{key}")
            body = body[key]
        elif source != "body" or (fault["type"] == "missing" and number == len(location)):
            steps.append(f".{key}")
    return steps
