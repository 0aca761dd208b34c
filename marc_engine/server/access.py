"""Who may call the server, and with how large a body."""

import hashlib
import hmac
import ipaddress
import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, FastAPI, Request, params
from fastapi.security import HTTPBearer
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from marc_engine.errors import InputError
from marc_engine.server.errors import ApiError
from marc_engine.server.private_folder import PrivateFolder

BEARER = HTTPBearer(auto_error=False)
"""Checks nothing. A route that depends on it says in the OpenAPI description that it needs a key."""


@dataclass(frozen=True)
class Access:
    """Who may call the server.

    Args:
        key: What clients send as `Authorization: Bearer KEY`. With none, only this machine is served.
        hosts: The names under which the server is reached, beside `localhost` and IP addresses.
    """

    key: str | None = field(default=None, repr=False)
    hosts: Collection[str] = ()

    def __post_init__(self) -> None:
        if self.key is not None and not (self.key and all("!" <= each <= "~" for each in self.key)):
            raise InputError("an API key must be ASCII letters, digits and punctuation, with no spaces")
        for name in self.hosts:
            if not (_address(name) or (name and _host_name(name) == name.lower())):
                raise InputError(f"{name!r} is not a host name, such as marc.example.org, with no port")
        if self.key is None and not all(map(_is_loopback, self.hosts)):
            raise InputError("serving other machines needs an API key: put one in MARC_API_KEY")

    def check(self, headers: Headers, *, public: bool) -> None:
        """A web page can point its own host name at this machine, or post to it from another origin."""
        host = headers.get("host", "")
        name = _host_name(host)
        known = name in map(str.lower, self.hosts) or (self.key and _address(name))
        if not (known or _is_loopback(name)):
            message = f"this server does not answer to the host {name!r:.100}: see --allow-host"
            raise ApiError(403, message, code="host_not_allowed")
        own = {None, f"http://{host}", f"https://{host}"}
        elsewhere = headers.get("sec-fetch-site") in ("cross-site", "same-site") and not public
        if elsewhere or headers.get("origin") not in own:
            raise ApiError(403, "a page from another origin may not call this server", code="cross_origin")
        if self.key and not public:
            message = "the API key is missing or wrong: send it as Authorization: Bearer KEY"
            _require_bearer(headers, self.key, message, "invalid_api_key")


def store_guard(app: FastAPI, folder: PrivateFolder) -> params.Depends:
    """For routes that read or write patients' data. Other accounts on this machine can reach them too.

    An API key already guards every route. With none, this makes a secret for as long as the server runs:
    `app.state.secret`, and the file `app.state.secret_file`.
    """
    if app.state.access.key is None:
        app.state.secret = secrets.token_hex(24)
        app.state.secret_file = folder.keep_secret(app.state.secret)
    message = (
        "the case store needs this server's secret: open the link that the server printed as it started, "
        "or send the secret as Authorization: Bearer SECRET"
    )

    async def check(request: Request, _: Annotated[object, Depends(BEARER)]) -> None:
        _require_bearer(request.headers, app.state.access.key or app.state.secret, message, "invalid_secret")

    return Depends(check)


class Guard:
    """Holds every request to `access`, and its body to `body_bytes` or its path's entry in `body_limits`.

    A GET of a path in `public` needs no key.
    """

    def __init__(
        self,
        app: ASGIApp,
        access: Access,
        public: Collection[str],
        body_bytes: int,
        body_limits: Mapping[str, int],
    ) -> None:
        self._app, self._access, self._public = app, access, public
        self._body_bytes, self._body_limits = body_bytes, body_limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        headers, path = Headers(scope=scope), scope["path"]
        self._access.check(headers, public=path in self._public and scope.get("method") in ("GET", "HEAD"))
        limit, received = self._body_limits.get(path, self._body_bytes), 0

        def check_size(size: int) -> None:
            if size > limit:
                raise ApiError(413, f"the body is over the limit of {limit:,} bytes", code="body_too_large")

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            check_size(received)
            return message

        check_size(int(headers.get("content-length", 0)))
        await self._app(scope, receive_within_limit, send)


def _require_bearer(headers: Headers, key: str, message: str, code: str) -> None:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    if not (hmac.compare_digest(_digest(given.strip()), _digest(key)) and scheme.lower() == "bearer"):
        raise ApiError(401, message, code=code, headers={"WWW-Authenticate": "Bearer"})


def _digest(key: str) -> bytes:
    """Of one length, so that a comparison's time does not tell the key's."""
    return hashlib.sha256(key.encode()).digest()


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(name: str) -> bool:
    address = _address(name)
    return address.is_loopback if address else name.lower() == "localhost"
