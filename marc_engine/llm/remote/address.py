"""An endpoint's URL, split into what may be shown and what may be secret."""

from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Self
from urllib.parse import parse_qsl, unquote, urlsplit

from marc_engine.errors import InputError

KEY = "OPENAI_API_KEY"


@dataclass(frozen=True)
class Address:
    url: str
    """Scheme, host, port and path: the only part that is printed or stored."""
    login: tuple[str, str] | None = field(repr=False)
    query: dict[str, str] = field(repr=False)
    key_variable: str = KEY
    """The environment variable that holds its key. A URL names another by ending in `#key=NAME`."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """A refusal does not repeat `text`, which may hold a password."""
        refusal = InputError("the base URL must look like http://localhost:8000/v1 or https://HOST/v1")
        text = text.strip()
        try:
            parts = urlsplit(text)
            is_whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            raise refusal from None
        login, _, host = parts.netloc.rpartition("@")
        if not is_whole or not text.isprintable() or " " in host:
            raise refusal
        if "@" in parts.path + parts.query + parts.fragment:
            raise InputError("the base URL has an @ after its host: percent-encode the password's / ? # @")
        path = parts.path.rstrip("/").removesuffix("/chat/completions")
        user, _, password = login.partition(":")
        return cls(
            f"{parts.scheme}://{host.lower()}{path}",
            (unquote(user), unquote(password)) if login else None,
            dict(parse_qsl(parts.query, keep_blank_values=True)),
            dict(parse_qsl(parts.fragment)).get("key", KEY),
        )

    @property
    def is_loopback(self) -> bool:
        host = urlsplit(self.url).hostname or ""
        try:
            return ip_address(host).is_loopback or ip_address(host).is_unspecified
        except ValueError:
            return host == "localhost"
