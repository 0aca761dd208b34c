"""How a stored file says what it is and which version it has, so that no other is read or replaced.

Files of every released version must keep opening. A change to a format raises its version, converts older
files as they are opened, and adds a file of the new version to tests/stored/.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from marc_engine.errors import InputError, MarcError
from marc_engine.files import would_overwrite, write_whole

if TYPE_CHECKING:
    from sqlite3 import Connection

MAX_JSON_BYTES = 10_000_000

CASE_DATABASE = "cases.sqlite"


def refuse_newer(name: object, version: int, newest: int, error: type[MarcError] = InputError) -> None:
    if version > newest:
        advice = f"this one reads up to {newest}: upgrade it"
        raise error(f"{name} has format {version}, from a newer marc-engine; {advice}")


def is_store(path: str | PathLike[str]) -> bool:
    """Whether the folder `path` holds a case store."""
    return Path(path, CASE_DATABASE).expanduser().is_file()


def sqlite_version(connection: "Connection", file: Path, application_id: int, newest: int) -> int | None:
    """None for a database that is still empty. Another program's is refused, and so is a newer one."""
    if not connection.execute("SELECT 1 FROM sqlite_master").fetchone():
        return None
    if connection.execute("PRAGMA application_id").fetchone() != (application_id,):
        raise InputError(f"{file} is another program's database")
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    refuse_newer(file.parent, version, newest)
    return version


@dataclass(frozen=True)
class FittedFormat[T]:
    """A dataclass that `marc calibrate` fitted, as JSON. `parse` raises `ValueError` for bad data."""

    noun: str
    kind: str
    version: int
    parse: Callable[[Mapping[str, Any]], T]
    added: Mapping[str, int] = field(default_factory=dict)
    """The fields that later versions brought, with their versions. An older file has None there."""
    needs: Callable[[T], int] | None = None
    """The version to write, where a value with all its fields may still suit an older one."""

    def to_json(self, fitted: Any) -> dict[str, Any]:
        data = json.loads(json.dumps(asdict(fitted)))
        newest = self.needs(fitted) if self.needs else self.version
        version = min([newest, *(since - 1 for name, since in self.added.items() if data[name] is None)])
        kept = {name: value for name, value in data.items() if self.added.get(name, 1) <= version}
        return {"kind": self.kind, "format": version, **kept}

    def from_json(self, data: object, name: str) -> T:
        if not isinstance(data, Mapping) or data.get("kind") != self.kind:
            raise InputError(f"{name} is no {self.noun}: `marc calibrate` writes one")
        try:
            version = validated(_Versioned, data).format
            refuse_newer(name, version, self.version)
            fitted = self.parse(data)
            for key, value in vars(fitted).items():  # A default must not stand in for a lost field.
                is_lost = value is None if key in self.added else key not in data
                if is_lost and self.added.get(key, 1) <= version:
                    raise ValueError(f"it lacks {key!r}")
            return fitted
        except InputError:
            raise
        except (RecursionError, TypeError, ValueError) as error:
            raise InputError(f"{name} is damaged ({error!s:.200}): fit it again") from error

    def load(self, path: str | PathLike[str]) -> T:
        file = Path(path).expanduser()
        try:
            data = json.loads(file.read_bytes()) if file.stat().st_size <= MAX_JSON_BYTES else None
        except OSError as error:
            raise InputError(f"{file}: {error.strerror}") from error
        except (ValueError, RecursionError):
            data = None
        return self.from_json(data, str(path))

    def save(self, fitted: T, path: str | PathLike[str]) -> None:
        """The file appears whole, and replaces only one of this kind that this release reads."""
        file = Path(path).expanduser()
        if would_overwrite(file):
            try:
                self.load(file)
            except InputError as error:
                raise InputError(f"{error}. It is left as it is: choose another --out") from None
        write_whole(file, f"{json.dumps(self.to_json(fitted), indent=2)}\n".encode())


@dataclass(frozen=True)
class Within:
    """Bounds for `validated`, as in `Annotated[int, Within(1, 9)]`. It imports nothing."""

    low: float
    high: float

    def __get_pydantic_core_schema__(self, source: Any, handler: Callable[[Any], dict[str, Any]]) -> Any:
        return handler(source) | {"ge": self.low, "le": self.high}


Finite = Annotated[float, Within(-1e100, 1e100)]
Share = Annotated[float, Within(0, 1)]


@dataclass(frozen=True)
class _Versioned:
    format: Annotated[int, Within(1, 2**31)]


def validated[T](kind: type[T], data: object) -> T:
    """JSON data as a dataclass, or any other annotated type. Nothing is coerced; unknown keys are ignored.

    Raises a `ValueError` whose one line names the first fault.
    """
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(kind).validate_json(json.dumps(data), strict=True)
    except ValidationError as error:
        fault = error.errors()[0]
    if fault["type"] == "missing":
        raise ValueError(f"it lacks {fault['loc'][-1]!r}")
    raise ValueError(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}")
