"""The routes."""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.resources import files
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal

from fastapi import APIRouter, FastAPI, Query, Request, Response
from fastapi import Path as InPath
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict

from marc_engine.cases import (
    BUILT_IN,
    Orchestrator,
    Store,
    audit,
    listing,
    lookup,
    outcome_to_json,
    reviewing,
)
from marc_engine.cases.case import WRITTEN
from marc_engine.cases.entries import NoEntryError
from marc_engine.llm.identity import identify
from marc_engine.panel import verdict_from_json, verdict_to_json
from marc_engine.panel.rotation import orders
from marc_engine.questions import Question
from marc_engine.server.access import store_guard
from marc_engine.server.bodies import Body, QuestionRequest
from marc_engine.server.errors import ApiError
from marc_engine.server.private_folder import PrivateFolder
from marc_engine.server.responses import while_connected
from marc_engine.server.review.uploads import MAX_BYTES, MAX_UPLOADS, receive
from marc_engine.server.service import Consulted, Service
from marc_engine.server.shapes import grounds, to_json
from marc_engine.specialists import modalities
from marc_engine.tables.writer import csv_lines, json_lines

CASE_BYTES = MAX_BYTES * 3 // 2
"""Of a request: base64 takes a third more than the uploads, and may be in lines."""
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
EXPORTS = {"jsonl": "application/x-ndjson", "csv": "text/csv"}

Key = Annotated[int, InPath(ge=0, lt=2**53)]
Object = dict[str, Any]


class CaseRequest(BaseModel):
    """The fields of a case file, and in `uploads` each file that it names, as base64."""

    model_config = ConfigDict(extra="allow", strict=True)

    uploads: dict[str, str] = {}


class ReviewRequest(Body):
    """What `decisions` leaves out stands. `seen` is how many reviews the reviewer was shown."""

    reviewer: str
    decisions: dict[str, str] = {}  # noqa: RUF012 - pydantic copies a default
    note: str = ""
    seen: int | None = None


class WithdrawalRequest(Body):
    reviewer: str
    reason: str


def install(app: FastAPI, service: Service, orchestrator: Orchestrator) -> None:
    """Adds the routes and the page, and puts each of the panel's verdicts in the orchestrator's store.

    The routes need the app's API key. If it has none, they need a new secret, which is then in
    `app.state.secret`, and in the link that `run` prints.

    Args:
        app: From `create_app`.
        service: The one that the app serves.
        orchestrator: Assesses the cases, and holds the store.
    """

    models = [identify(each) or {"model": type(each).__qualname__} for each in service.members.values()]

    async def keep(asked: Consulted) -> None:
        verdict = verdict_to_json(asked.verdict)
        await asyncio.to_thread(
            reviewing.enter_question,
            orchestrator.store,
            asked.id,
            asked.question,
            verdict,
            models,
            asked.images,
            asked.unit,
        )

    service.on_verdict.append(keep)
    app.state.body_limits["/v1/cases"] = max(CASE_BYTES, service.limits.body_bytes)
    app.add_exception_handler(NoEntryError, _not_found)
    app.add_exception_handler(reviewing.StaleReviewError, _stale)
    private = PrivateFolder(orchestrator.store.folder)
    app.include_router(_api(service, orchestrator, private), dependencies=[store_guard(app, private)])
    for file in (files(__package__) / "page").iterdir():
        path = "/" if file.name == "index.html" else f"/page/{file.name}"
        _serve(app, path, file.read_bytes(), MEDIA_TYPES[file.name.rpartition(".")[2]])


def _api(service: Service, orchestrator: Orchestrator, private: PrivateFolder) -> APIRouter:
    api, store = APIRouter(), orchestrator.store

    @api.post("/v1/cases", response_model=Object)
    async def assess_case(
        body: CaseRequest,
        request: Request,
        source: Annotated[str, Query(max_length=200)] = "",
        corrects: Annotated[int, Query(ge=0, lt=2**53)] = 0,
    ) -> Response:
        with service.admit() as generator, TemporaryDirectory(dir=private.uploads) as folder:
            case = await asyncio.to_thread(receive, body.model_extra or {}, body.uploads, Path(folder))
            if corrects:
                work = orchestrator.correct(corrects, case, generator, Path(folder))
            else:
                work = orchestrator.consult(replace(case, source=source or None), generator, Path(folder))
            outcome = await while_connected(request, work)
        return _json(outcome_to_json(outcome))

    @api.get("/v1/cases/choices", response_model=Object)
    def list_choices() -> Response:
        """What a form for a case may offer."""
        return _json(
            {
                "modalities": list(dict.fromkeys([*modalities(), *orchestrator.reads, *WRITTEN])),
                "read": orchestrator.reads,
                "tasks": [asdict(each) for each in BUILT_IN.values()],
                "max_uploads": MAX_UPLOADS,
                "max_bytes": MAX_BYTES,
            }
        )

    @api.post("/v1/questions/decision", response_model=Object)
    def retrieve_decision(body: QuestionRequest) -> Response:
        return _json({"entry": _decided(store, body.asked())})

    @api.get(
        "/v1/audit",
        response_class=Response,
        responses={200: {"content": {each: {} for each in EXPORTS.values()}}},
    )
    def export_reviews(form: Annotated[Literal["jsonl", "csv"], Query(alias="format")] = "jsonl") -> Response:
        records = audit.records(store)
        lines = csv_lines(records, audit.LAYOUT) if form == "csv" else json_lines(records)
        chunks = map("".join, batched(lines, 50, strict=False))
        return StreamingResponse(chunks, headers=HEADERS, media_type=EXPORTS[form])

    @api.get("/v1/reviews", response_model=Object)
    def list_entries(
        status: listing.Status = "waiting",
        find: str = "",
        patient: str = "",
        offset: Annotated[int, Query(ge=0, lt=2**53)] = 0,
        limit: Annotated[int, Query(ge=1, le=500)] = 50,
    ) -> Response:
        return _json(listing.queue(store, status, find=find, patient=patient, offset=offset, limit=limit))

    @api.get("/v1/reviews/{key}", response_model=Object)
    def retrieve_entry(key: Key) -> Response:
        entry = reviewing.entry(store, key)
        if entry["kind"] == "question":
            entry["grounds"] = grounds(verdict_from_json(entry["verdict"]))
            entry["decided"] = _decided(store, lookup.question_of(entry), entry.get("images", ()))
        return _json(entry)

    @api.post("/v1/reviews/{key}", response_model=Object)
    def review_entry(key: Key, body: ReviewRequest) -> Response:
        return _json(
            asdict(reviewing.review(store, key, body.reviewer, body.decisions, body.note, body.seen))
        )

    @api.post("/v1/reviews/{key}/withdrawal", response_model=Object)
    def withdraw_entry(key: Key, body: WithdrawalRequest) -> Response:
        return _json(asdict(reviewing.withdraw(store, key, body.reviewer, body.reason)))

    @api.get(
        "/v1/reviews/{key}/examinations/{examination}",
        response_class=Response,
        responses={200: {"content": {"image/png": {}, "text/plain": {}, "application/octet-stream": {}}}},
    )
    def retrieve_examination(
        key: Key, examination: Key, part: Annotated[int, Query(ge=0, lt=2**53)] = 0
    ) -> Response:
        exhibit = reviewing.exhibit(store, key, examination, part)
        return Response(exhibit.content, headers=HEADERS, media_type=exhibit.media_type)

    return api


def _decided(store: Store, asked: Question, images: Sequence[str] = ()) -> Object | None:
    """The queue's row for the entry on which a clinician last decided this question.

    "A and B" or "All of the above" means something else in another order, so the order counts unless the
    panel itself would move every option.
    """
    count = len(asked.options)
    firsts = {order[0] for order in orders(asked.question, asked.options, count)} if count else ()
    key = lookup.last_decided(store, asked, images, any_order=len(firsts) == count)
    return listing.row_of(store, key) if key else None


def _serve(app: FastAPI, path: str, content: bytes, media_type: str) -> None:
    """A file of the page holds no patient's data, and loads before the key is known."""

    @app.get(path, include_in_schema=False)
    async def page_file() -> Response:
        return Response(content, headers=HEADERS, media_type=media_type)

    app.state.public.add(path)


def _json(data: Object) -> Response:
    return Response(to_json(data), headers=HEADERS, media_type="application/json")


async def _not_found(_: Request, error: Exception) -> Response:
    return ApiError(404, str(error), code="not_found").response()


async def _stale(_: Request, error: Exception) -> Response:
    return ApiError(409, str(error), code="stale_review").response()
