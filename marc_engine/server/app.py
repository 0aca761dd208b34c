"""The routes."""

import asyncio
import time
from importlib.metadata import version

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from marc_engine.server import chat, shapes
from marc_engine.server.access import BEARER, Access, Guard
from marc_engine.server.bodies import ChatRequest, CompletionRequest, PanelRequest, PastedRequest
from marc_engine.server.completions import Completions
from marc_engine.server.consultation import Consultation
from marc_engine.server.errors import explain
from marc_engine.server.monitoring import Monitor, Outcomes
from marc_engine.server.panel_chat import choose_responder
from marc_engine.server.pasted import Understood, understand
from marc_engine.server.prompt_cache import COOKIE, Salt
from marc_engine.server.responses import DOCUMENTED, REFUSALS, EventStream, json_response
from marc_engine.server.service import Service


def create_app(service: Service, access: Access | None = None) -> FastAPI:
    """A FastAPI app with OpenAI's API and `/v1/panel`. Routes that you add come under the same access rules.

    Paths in `app.state.public` need no key, and those in `app.state.body_limits` have their own limit.

    Args:
        service: The model and the panel to serve.
        access: Who may call. By default, any client on this machine.
    """
    access, monitor = access or Access(), Monitor(service)
    app = FastAPI(
        title="marc-engine",
        summary="Decision support for research, not a medical device.",
        version=version("marc-engine"),
        docs_url=None,  # These two pages would load scripts from the internet.
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        responses=REFUSALS,
        exception_handlers={HTTPException: _refuse, RequestValidationError: _refuse},
    )
    app.state.access, app.state.secret = access, None
    app.state.public, app.state.body_limits = {"/health", "/openapi.json"}, {}
    app.add_middleware(Guard, access, app.state.public, service.limits.body_bytes, app.state.body_limits)
    app.add_middleware(Outcomes, monitor)

    @app.get("/health", responses={503: {"model": shapes.Health}})
    async def health(response: Response) -> shapes.Health:
        if service.failure is None:
            return {"status": "ok"}
        response.status_code = 503
        return {"status": "failed", "error": str(service.failure)}

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def metrics() -> Response:
        return Response(generate_latest(monitor.registry), media_type=CONTENT_TYPE_LATEST)

    described_key = [Depends(BEARER)] if access.key else []
    app.include_router(_api(service), dependencies=described_key)
    return app


async def _refuse(_: Request, error: Exception) -> Response:
    return explain(error).response()


def _with_cookie(response: Response, salt: Salt) -> Response:
    if salt.is_new:
        response.set_cookie(COOKIE, salt.value, httponly=True, samesite="strict")
    return response


def _api(service: Service) -> APIRouter:
    api, started = APIRouter(), int(time.time())

    @api.get("/v1/models")
    async def list_models() -> shapes.ModelList:
        return {"object": "list", "data": [await retrieve_model(name) for name in service.models]}

    @api.get("/v1/models/{model:path}")
    async def retrieve_model(model: str) -> shapes.ServedModel:
        service.check_model(model)
        return {"id": model, "object": "model", "created": started, "owned_by": "marc-engine"}

    @api.post("/v1/completions", response_model=shapes.TextCompletion, responses=DOCUMENTED)
    async def create_completion(body: CompletionRequest, request: Request) -> Response:
        salt = service.caches.salt(body.cache_salt, request.cookies.get(COOKIE))
        work = Completions(service, body, salt)
        if body.stream:
            return _with_cookie(EventStream(work.chunks()), salt)
        return _with_cookie(await json_response(request, work.whole()), salt)

    @api.post("/v1/chat/completions", response_model=shapes.ChatCompletion, responses=DOCUMENTED)
    async def create_chat_completion(body: ChatRequest, request: Request) -> Response:
        salt = service.caches.salt(body.cache_salt, request.cookies.get(COOKIE))
        responder = await asyncio.to_thread(choose_responder, service, body, salt)
        if body.stream:
            return _with_cookie(EventStream(chat.chunks(responder, body.stream_options.include_usage)), salt)
        return _with_cookie(await json_response(request, chat.whole(responder)), salt)

    @api.post("/v1/panel", response_model=shapes.PanelVerdict, responses=DOCUMENTED)
    async def consult_panel(body: PanelRequest, request: Request) -> Response:
        question = await asyncio.to_thread(body.asked)
        work = Consultation(service, question, mode=body.mode, seed=body.seed, thinking=body.thinking)
        return EventStream(work.events()) if body.stream else await json_response(request, work.whole())

    @api.post("/v1/questions/parse")
    def parse_question(body: PastedRequest) -> Understood:
        return understand(body.question, body.options, body.kind, body.unit)

    return api
