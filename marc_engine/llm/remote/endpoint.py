"""One request to an endpoint: its credentials, what each failure means, and asking again."""

import asyncio
import json
import logging
import math
import os
import random
import time
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2
import openai

from marc_engine.errors import InputError, ModelError, first_line
from marc_engine.llm.remote.address import KEY, Address
from marc_engine.llm.remote.response import Response

ATTEMPTS = 5
"""A call is tried at least this often, however long each try stalls."""
CONNECT_SECONDS = 10
WARNING_SECONDS = 30

log = logging.getLogger(__name__)


class RefusedError(ModelError):
    """The endpoint would not answer this request. The fault may be the request's, or the endpoint's."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class _TransientError(Exception):
    """A failure that may be over at the next try."""

    def __init__(self, cause: str, status: int | None = None, wait: float = 0) -> None:
        super().__init__(cause)
        self.status, self.wait = status, wait


class _UnusableReplyError(_TransientError):
    """If it lasts, it is a refusal, as a lasting 500 is: some filters answer with an empty body."""


class Endpoint:
    """Used from one event loop. No message of its errors holds a credential."""

    def __init__(self, address: Address, timeout: float, patience: float) -> None:
        self._variable = address.key_variable
        if self._variable not in (KEY, *os.environ):  # It is not repeated, since it may be the key itself.
            raise InputError(f"the #key= of {address.url} must name an environment variable that is set")
        key = os.environ.get(self._variable, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{self._variable} holds a character that no key has")
        self.url, self._timeout, self._patience = address.url, timeout, patience
        self._has_key = bool(key or address.login or address.query)
        login = (
            [*address.login, b64encode(":".join(address.login).encode()).decode()] if address.login else []
        )
        self._secrets = sorted((key, *login, *address.query.values()), key=len, reverse=True)
        self._replied = self._warned = -math.inf
        # A redirect, or a proxy in front of this machine's own port, would take the text somewhere else.
        connections = httpx2.AsyncClient(
            auth=address.login,
            follow_redirects=False,
            trust_env=not address.is_loopback,
            limits=httpx2.Limits(max_connections=None),
        )
        try:
            self._client = openai.AsyncOpenAI(
                base_url=address.url,
                api_key=key or "none",
                default_query=address.query,
                http_client=connections,
                timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
                max_retries=0,  # Its retries count tries, and know nothing of the other calls.
            )
        except httpx2.InvalidURL as error:
            raise InputError(f"the base URL {self.url} is not valid: {error}") from None

    async def close(self) -> None:
        await self._client.close()

    async def post(self, body: Mapping[str, Any]) -> Response:
        """Backs off until failures have lasted `patience`. Under a rate limit, any call's reply renews it."""
        tries, pause, since = 0, self._patience / 256, math.inf
        while True:
            try:
                return await self._post(body)
            except _TransientError as failure:
                tries, now = tries + 1, time.monotonic()
                since = max(min(since, now), self._replied if failure.status == 429 else -math.inf)
                if failure.wait > self._patience:
                    raise ModelError(
                        f"{self.url} asks for a wait of {failure.wait:,.0f} s: {failure}"
                    ) from None
                if tries >= ATTEMPTS and now - since > self._patience:
                    message = f"{self.url} still fails after {tries} tries: {failure}"
                    is_refusal = failure.status == 500 or isinstance(failure, _UnusableReplyError)
                    raise (RefusedError(message, 500) if is_refusal else ModelError(message)) from None
                if now - self._warned > WARNING_SECONDS:
                    self._warned = now
                    log.warning("%s failed (%s); trying again", self.url, failure.status or failure)
                wait = failure.wait + pause * random.uniform(0.5, 1)
            await asyncio.sleep(wait)
            pause = min(2 * pause, self._patience / 8)

    async def _post(self, body: Mapping[str, Any]) -> Response:
        try:
            async with asyncio.timeout(self._timeout):
                raw = await self._client.post("/chat/completions", body=body, cast_to=httpx2.Response)
        except TimeoutError:
            raise _TransientError(f"no reply in {self._timeout:g} s") from None
        except openai.APIConnectionError as error:
            cause = self.quote(first_line(error.__cause__ or error))
            never_there = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            if never_there and self._replied < 0:
                raise ModelError(f"cannot connect to {self.url}: {cause}") from None
            raise _TransientError(f"the connection failed: {cause}") from None
        except openai.APIStatusError as error:
            raise self._failure(error.response, error.status_code) from None
        response = self._parse(raw)
        self._replied = time.monotonic()
        return response

    def _parse(self, raw: httpx2.Response) -> Response:
        try:
            response = Response.parse(json.loads(raw.content.decode(errors="replace")))
        except (ValueError, RecursionError):
            if error := _error(raw):  # A gateway that has sent its 200 can report a failure only in the body.
                code = error.get("code")
                raise self._failure(raw, code if isinstance(code, int) else 502) from None
            if self._replied < 0 and not raw.content.lstrip().startswith(b'{"') and raw.content.strip():
                raise ModelError(
                    f"{self.url} sent no chat completion: is it an API, ending in /v1?"
                ) from None
            raise _UnusableReplyError("the reply is no chat completion") from None
        if response.is_broken_off:
            raise _UnusableReplyError("the reply was broken off")
        return response

    def _failure(self, raw: httpx2.Response, status: int) -> Exception:
        error = _error(raw)
        code = error.get("code") if isinstance(error.get("code"), str) else None
        said = self.quote(str(error.get("message") or raw.text or raw.reason_phrase))
        cause = f"{status} {self.quote(code)}: {said}" if code else f"{status}: {said}"
        if status == 401:  # Its message may show part of the key.
            advice = (
                f"refused the credentials: check {self._variable}"
                if self._has_key
                else f"needs a key: set {self._variable}"
            )
            return ModelError(f"{self.url} {advice}")
        if 300 <= status < 400:
            return ModelError(f"{self.url} redirects, and text goes only where you said: give the final URL")
        if status in (404, 405):
            return ModelError(f"{self.url} has no such model, or is not the API's base URL ({cause})")
        if status == 402 or code == "insufficient_quota":
            return ModelError(f"{self.url} has no credit left for this key ({cause})")
        if status in (408, 409, 429) or status >= 500:
            return _TransientError(cause, status, _retry_after(raw.headers))
        return RefusedError(f"{self.url} refused the request ({cause})", status)

    def quote(self, text: str) -> str:
        """The endpoint's words, on one short line and without the credentials."""
        for secret in self._secrets:
            if len(secret) > 3:  # A stand-in key such as "x" is part of many words.
                text = text.replace(secret, "***")
        return " ".join(text.split())[:300].encode(errors="replace").decode()


def _error(raw: httpx2.Response) -> dict[str, Any]:
    """OpenAI nests the error, Gemini lists it, Ollama may give a string, and older vLLM puts it on top."""
    try:
        body = raw.json()
    except (ValueError, RecursionError):
        return {}
    if isinstance(body, list) and body:
        body = body[0]
    if not isinstance(body, dict):
        return {}
    error = body.get("error") or (body if raw.is_error else {})
    return error if isinstance(error, dict) else {"message": error}


def _retry_after(headers: httpx2.Headers) -> float:
    """Seconds, from either header's number or from a date; 0 if there is none."""
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError, OverflowError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0
