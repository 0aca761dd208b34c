"""Groups of options that several commands take, each of which makes one value for the library."""

import re
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from marc_engine.cli import options as opt
from marc_engine.defaults import DEFAULT_MODEL
from marc_engine.errors import InputError
from marc_engine.panel_settings import SETTINGS

if TYPE_CHECKING:
    from marc_engine.llm.factory import Model
    from marc_engine.llm.generator import NamedGenerator
    from marc_engine.panel import Settings

Command = Callable[..., None]

_AT_URL = re.compile(r"@(?=https?://)", re.IGNORECASE)


@dataclass(frozen=True)
class ModelFlags:
    """Each flag is for all the models that can take it: the local ones, or the remote."""

    model: opt.ModelNames = None
    revision: opt.Revision = None
    adapter: opt.AdapterName = None
    backend: opt.Backend = "auto"
    base_url: opt.BaseUrl = None
    timeout: opt.Timeout = None
    reasoning_effort: opt.ReasoningEffort = None
    device: opt.Device = "auto"
    dtype: opt.Dtype = "auto"
    quantize: opt.Quantize = None
    threads: opt.Threads = None
    batch_size: opt.BatchSize = None
    kv_tokens: opt.KvTokens = None

    def one(self) -> Model:
        if len(self.model or ()) > 1:
            raise InputError("this command takes one --model; ask, run, calibrate and serve take several")
        return self._models(self.model or [self._default()])[0]

    def members(self, settings: Settings) -> list[Model]:
        """Those of `--model`, and then any others that the prompts name for their specialists."""
        from marc_engine.panel.members import is_named

        roles, given = settings.prompts.specialists, list(self.model or ())
        if not given and not all(role.model for role in roles):
            given.append(self._default())
        for name in filter(None, (role.model for role in roles)):
            if not any(is_named(name, _AT_URL.split(each)[0]) for each in given):
                given.append(name)
        return self._models(given)

    def load(self, settings: Settings, leave_gb: float = 0) -> dict[str, NamedGenerator]:
        """The `members`. Prompts or a calibrator for other models are refused before any is loaded."""
        from marc_engine.llm.members import identity_of, load_members, member_names
        from marc_engine.panel.members import assign

        models = self.members(settings)
        assign(settings.prompts.specialists, member_names(models))
        if settings.calibrator:
            settings.calibrator.require_model(identity_of(models))
        return load_members(models, leave_gb)

    def _default(self) -> str:
        if self.base_url:  # Some servers answer to any name, which would label another model's results.
            raise InputError("--base-url needs --model NAME: the endpoint's name for the model")
        return DEFAULT_MODEL

    def _models(self, given: list[str]) -> list[Model]:
        from marc_engine.llm.factory import Model

        places = [(*_AT_URL.split(each, 1), self.base_url)[:2] for each in given]
        if self.base_url and all(map(_AT_URL.search, given)):
            raise InputError("each --model has its own URL, so --base-url is for none of them")
        if len(places) > 1 and (self.revision or self.adapter):
            raise InputError("--revision and --adapter are for one model: give --model a folder instead")
        local = {name: vars(self)[name] for name in ("dtype", "quantize", "kv_tokens", "backend")}
        remote = {name: vars(self)[name] for name in ("timeout", "reasoning_effort")}
        shared = {name: vars(self)[name] for name in ("device", "threads", "revision", "adapter")}
        is_mixed, models = len({url is None for _, url in places}) > 1, []
        for name, url in places:
            if not name or "://" in name:  # It is not repeated, since it may hold a password.
                raise InputError("a remote model is given as --model NAME@URL, with http:// or https://")
            if places.count((name, url)) > 1:
                raise InputError(f"--model {name} is given twice")
            if self.revision is not None and (url or Path(name).expanduser().is_dir()):
                raise InputError("--revision is for a model on Hugging Face, not for a folder or --base-url")
            own = (remote if url else local) if is_mixed else local | remote
            models.append(Model(name, base_url=url, max_sequences=self.batch_size, **shared, **own))
        return models


def panel(**given: Any) -> Settings:
    from marc_engine.panel import Settings

    return Settings(**given)


def given_flags(**given: Any) -> dict[str, Any]:
    """The panel's flags that were given, for a command that may take the rest from a run."""
    return {name: value for name, value in given.items() if value is not None}


def _flag(name: str, default: Any) -> Parameter:
    kind, option = SETTINGS[name].kind | None, opt.panel_option(name)
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, option])


vars(panel)["__signature__"] = Signature([_flag(name, each.default) for name, each in SETTINGS.items()])
vars(given_flags)["__signature__"] = Signature(
    [_flag(name, None) for name in SETTINGS if name not in ("threshold", "calibrator", "seed")]
)


def taking(**groups: Callable[..., object]) -> Callable[[Command], Command]:
    """Shows Typer a group's options in place of the parameter of that name, which gets the group's value."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def grouped(**given: Any) -> None:
            for name, group in groups.items():
                given[name] = group(**{option: given.pop(option) for option in _parameters(group)})
            command(**given)

        shown = [
            each.replace(kind=each.KEYWORD_ONLY)
            for name, own in _parameters(command).items()
            for each in (_parameters(groups[name]).values() if name in groups else [own])
        ]
        vars(grouped)["__signature__"] = Signature(shown)
        grouped.__annotations__ = {each.name: each.annotation for each in shown}
        return grouped

    return decorate


def _parameters(function: Callable[..., object]) -> Mapping[str, Parameter]:
    """Some annotations name what is imported only for the type checker."""
    return signature(function, annotation_format=Format.FORWARDREF).parameters
