"""The chat model `marc-panel`."""

import json
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing

from marc_engine.panel import Verdict, notice, verdict_to_json
from marc_engine.questions.pasted import ChatQuestion, answer_line, read_message
from marc_engine.server.bodies import ChatRequest, ResponseFormat
from marc_engine.server.chat import Delta, Responder
from marc_engine.server.consultation import Consultation
from marc_engine.server.errors import ApiError
from marc_engine.server.model_chat import ModelChat
from marc_engine.server.prompt_cache import Salt
from marc_engine.server.service import PANEL, Service
from marc_engine.server.shapes import Usage, grounds, new_head
from marc_engine.server.utility_requests import is_utility_request
from marc_engine.server.verdict_text import describe, progress, thoughts

NOT_THE_PANEL = (
    "*The panel takes a question with a short answer, or with options lettered A, B, C. "
    "This reply is from the language model alone, and is not verified.*\n\n"
)
# The panel samples by its own settings. A harness sends a temperature, penalties and the like whatever the
# model is, so those are taken and change nothing. The fields here would change the reply's shape.
_TAKEN: dict[str, Sequence[object]] = {
    "n": (1,),
    "stop": ([], ""),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "ignore_eos": (False,),
    "response_format": (ResponseFormat(type="text"), ResponseFormat(type="json_object")),
}


def choose_responder(service: Service, body: ChatRequest, salt: Salt) -> Responder:
    """The panel for a question that it can answer; for anything else, the model alone."""
    service.check_model(body.model)
    last = body.messages[-1]
    systems = [each.text for each in body.messages if each.role in ("system", "developer")]
    if body.model != PANEL:
        return ModelChat(service, body, salt)
    if is_utility_request(last.text, systems):
        return ModelChat(service, body)
    if last.role == "user" and (asked := read_message(last.text, last.images)):
        return PanelChat(service, body, asked)
    return ModelChat(service, body, preface=NOT_THE_PANEL)


class PanelChat:
    def __init__(self, service: Service, body: ChatRequest, asked: ChatQuestion) -> None:
        for name, values in _TAKEN.items():
            if getattr(body, name) not in values:
                message = f"{name} is not supported for a question to {PANEL}: leave it at its default"
                raise ApiError(400, message, name, "unsupported_parameter")
        if body.variables:
            message = f"chat_template_kwargs takes only enable_thinking for a question to {PANEL}"
            raise ApiError(400, message, "chat_template_kwargs", "unsupported_parameter")
        self._service, self._body, self._wants_line = service, body, asked.wants_line
        self.head = new_head("chatcmpl", PANEL)
        self.usage: Usage | None = None
        thinking = body.thinking(service.settings.thinking)
        self._consultation = Consultation(
            service, asked.question, seed=body.seed, thinking=thinking, head=self.head
        )

    async def deltas(self) -> AsyncGenerator[Delta]:
        async with aclosing(self._consultation.steps()) as steps:
            async for step in steps:
                yield self._verdict(step) if isinstance(step, Verdict) else Delta(0, thinking=progress(step))
        self.usage = self._consultation.usage

    def _verdict(self, verdict: Verdict) -> Delta:
        text, thinking = describe(verdict, only_last_message=len(self._body.messages) > 1), thoughts(verdict)
        if self._body.response_format.type == "json_object":
            text = json.dumps(
                verdict_to_json(verdict) | {"grounds": grounds(verdict), "notice": notice(verdict.calibrated)}
            )
        elif self._wants_line:  # A harness logs the reasoning, and scores only the text.
            text, thinking = answer_line(verdict.answer, verdict.kind), f"{thinking}\n{text}"
        shown = self._within_budget(text)
        return Delta(
            0,
            shown,
            finish_reason="stop" if shown == text else "length",
            thinking=thinking,
            verdict=verdict,
        )

    def _within_budget(self, text: str) -> str:
        """A remote model's tokens are unknown, so there each byte counts as one."""
        if not self._body.budget:
            return text
        tokens, engine = self._body.budget[1], self._service.engine
        if engine is None:
            return text.encode()[:tokens].decode(errors="ignore")
        ids = engine.tokenizer.encode_continuation(text)
        return text if len(ids) <= tokens else "".join(map(engine.tokenizer.stream(), ids[:tokens]))
