"""schemathesis on the OpenAPI description: no 5xx, and every reply has its described shape."""

import os

import httpx
import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from marc_engine.server import Limits, Service, create_app
from tests.server.review.reviewing import KEY, review_server
from tests.server.serving import MODEL, serving

EXAMPLES = int(os.environ.get("MARC_FUZZ_EXAMPLES", 25))
CHECKS = [not_a_server_error, content_type_conformance, response_schema_conformance]
repeatable = settings(
    max_examples=EXAMPLES,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture(scope="module")
def schema(service):
    small = Service(service.generator, service.settings, name=MODEL, limits=Limits(reply_tokens=16))
    with serving(create_app(small)) as url:
        yield schemathesis.openapi.from_url(f"{url}/openapi.json")


@pytest.mark.parametrize("path", ["/v1/completions", "/v1/chat/completions", "/v1/panel"])
@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
def test_no_request_gets_a_5xx(schema, path, mode):
    (operation,) = schema[path].values()

    @repeatable
    @given(operation.as_strategy(generation_mode=mode), st.sampled_from([MODEL, MODEL, "marc-panel"]))
    def send(case, model):
        if isinstance(case.body, dict) and isinstance(case.body.get("model"), str):
            case.body["model"] = model  # or nearly every request would end at a 404
        response = case.call(timeout=600)
        streamed = response.headers["content-type"][0].startswith("text/event-stream")
        assert not streamed or '"server_error"' not in response.text
        case.validate_response(response, checks=CHECKS)

    send()


def test_no_request_to_the_review_routes_gets_a_5xx(tmp_path):
    headers = {"Authorization": f"Bearer {KEY}"}
    with review_server(tmp_path) as url, httpx.Client(base_url=url, headers=headers, timeout=600) as web:
        case = {"patient": "p", "echo_file": "e.txt", "uploads": {"e.txt": "RUYgMzU="}}
        web.post("/v1/cases", json=case).raise_for_status()
        web.post("/v1/panel", json={"question": "Which?", "options": ["x", "y"]}).raise_for_status()
        schema = schemathesis.openapi.from_url(f"{url}/openapi.json")
        paths = [
            path
            for path in schema
            if path.split("/")[2:3] in (["cases"], ["reviews"], ["questions"], ["audit"])
        ]
        assert len(paths) == 9

        def fuzz(operation):
            @repeatable
            @given(
                st.one_of(
                    *(operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode)
                ),
                st.integers(0, 2),
            )
            def send(case, key):
                if key and "key" in (case.path_parameters or ()):
                    case.path_parameters["key"] = key  # or nearly every request would end at a 404
                case.validate_response(case.call(headers=headers, timeout=600), checks=CHECKS)

            send()

        for path in paths:
            for operation in schema[path].values():
                fuzz(operation)
