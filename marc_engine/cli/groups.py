"""Groups of options that several commands take, each of which makes one value for the library."""

from annotationlib import Format
from collections.abc import Callable, Mapping
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from marc_engine.cli import options as opt
from marc_engine.errors import InputError
from marc_engine.panel_settings import SETTINGS

if TYPE_CHECKING:
    from marc_engine.llm.factory import Model
    from marc_engine.panel import Settings

Command = Callable[..., None]


def model(
    model: opt.ModelName = opt.DEFAULT_MODEL,
    revision: opt.Revision = None,
    adapter: opt.AdapterName = None,
    backend: opt.Backend = "auto",
    base_url: opt.BaseUrl = None,
    timeout: opt.Timeout = None,
    reasoning_effort: opt.ReasoningEffort = None,
    device: opt.Device = "auto",
    dtype: opt.Dtype = "auto",
    quantize: opt.Quantize = None,
    threads: opt.Threads = None,
    batch_size: opt.BatchSize = None,
    kv_tokens: opt.KvTokens = None,
) -> Model:
    from marc_engine.llm.factory import Model

    if revision is not None and (base_url or Path(model).expanduser().is_dir()):
        raise InputError("--revision is for a model on Hugging Face, not for a folder or --base-url")
    local = device, dtype, threads, batch_size, kv_tokens, quantize, revision
    return Model(model, *local, base_url, timeout, reasoning_effort, backend=backend, adapter=adapter)


def panel(**given: Any) -> Settings:
    from marc_engine.panel import Settings

    return Settings(**given)


vars(panel)["__signature__"] = Signature(
    [
        Parameter(
            name,
            Parameter.KEYWORD_ONLY,
            default=each.default,
            annotation=Annotated[each.kind | None, opt.panel_option(name)],
        )
        for name, each in SETTINGS.items()
    ]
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
