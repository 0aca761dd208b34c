"""`marc serve`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from marc_engine.cli import groups
from marc_engine.cli import options as opt
from marc_engine.defaults import (
    DEFAULT_EMBEDDER,
    DEFAULT_ENTAILMENT,
    DEFAULT_MARGIN,
    DEFAULT_STEP_TOKENS,
    DEFAULT_STORE,
    room_for_cases,
)

if TYPE_CHECKING:
    from marc_engine.panel import Settings


@groups.taking(source=groups.ModelFlags, settings=groups.panel)
def serve(
    port: Annotated[int, Option(min=0, max=65535, metavar="P", help="0 takes any free port.")] = 8000,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. Beyond loopback, it needs an API key.")
    ] = "127.0.0.1",
    api_key: Annotated[
        str | None,
        Option(envvar="MARC_API_KEY", metavar="KEY", help="What clients must send. Prefer MARC_API_KEY."),
    ] = None,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="A host name that clients use. Repeatable.")
    ] = None,
    name: Annotated[
        str | None,
        Option("--name", metavar="NAME", help="What clients call the model. Default: the first --model."),
    ] = None,
    max_tokens: Annotated[
        int | None, Option(min=1, metavar="N", help="The longest reply that a client may ask for.")
    ] = None,
    max_queue: Annotated[
        int | None, Option(min=0, metavar="N", help="The most model calls that may wait.")
    ] = None,
    max_body_bytes: Annotated[int | None, Option(min=1, metavar="N", help="The largest request.")] = None,
    shared_cache: Annotated[
        bool, Option("--shared-cache", help="One prefix cache for all clients, who must trust each other.")
    ] = False,
    *,
    source: groups.ModelFlags,
    settings: Settings,
    store: opt.Store = Path(DEFAULT_STORE),
    embedder: opt.Embedder = DEFAULT_EMBEDDER,
    case_entailment_model: Annotated[
        str, Option(metavar="NAME|DIR", help="Finds contradictions between findings.")
    ] = DEFAULT_ENTAILMENT,
    specialists: opt.Specialists = None,
    calibration: opt.Calibration = None,
    case_threshold: Annotated[float | None, Option(metavar="0..1", help=opt.CASE_THRESHOLD)] = None,
    ceiling: opt.Ceiling = None,
    momentum: opt.Momentum = 0.0,
    severity: opt.Severity = 0.0,
    margin: opt.Margin = DEFAULT_MARGIN,
    step_tokens: opt.StepTokens = DEFAULT_STEP_TOKENS,
) -> None:
    """Serve the panel and its model over an OpenAI-compatible API, with cases and a review page."""
    from marc_engine.cases import Orchestrator, Routing
    from marc_engine.server import Access, Limits, Service, create_app, listen, run
    from marc_engine.server.review import install
    from marc_engine.specialists.registry import check_checkpoints

    check_checkpoints(specialists or ())
    access = Access(api_key, (host, *(allow_host or ())))
    given = {"reply_tokens": max_tokens, "queue": max_queue, "body_bytes": max_body_bytes}
    limits = Limits(**{limit: value for limit, value in given.items() if value is not None})
    routing = Routing.of(case_threshold, calibration, ceiling, momentum, severity, margin)
    with listen(host, port) as listener:  # A port in use is named before the model takes minutes to load.
        members = source.load(settings, room_for_cases(len(specialists or ())))
        service = Service(
            members, settings, name=name or next(iter(members)), limits=limits, shared_cache=shared_cache
        )
        app = create_app(service, access)
        with Orchestrator(
            service.generator,
            store=store,
            embedder=embedder,
            entailment=case_entailment_model,
            specialists=specialists or (),
            routing=routing,
            step_tokens=step_tokens,
            device=source.device,
        ) as orchestrator:
            install(app, service, orchestrator)
            run(app, listener)
