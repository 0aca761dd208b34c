"""The panel as a model of Inspect: `inspect eval TASK --model marc/MODEL -M mode=fast`.

Inspect imports this through an entry point whichever model it runs, so the engine is imported only for ours.
"""

from base64 import b64decode
from dataclasses import fields
from typing import Any

from inspect_ai.model import ChatMessage, ContentImage, GenerateConfig, ModelAPI, ModelOutput, modelapi
from inspect_ai.tool import ToolChoice, ToolInfo

from marc_engine.errors import InputError
from marc_engine.panel_settings import SETTINGS


@modelapi(name="marc")
class PanelModel(ModelAPI):
    """`arguments` are the panel's settings and the model's flags, with `_` for `-`."""

    def __init__(
        self,
        model_name: str,
        base_url: str | None = None,
        api_key: str | None = None,
        config: GenerateConfig = GenerateConfig(),  # noqa: B008 - Inspect's own signature
        **arguments: Any,
    ) -> None:
        from marc_engine.cli.groups import ModelFlags
        from marc_engine.panel import Panel, Settings

        super().__init__(model_name, base_url, api_key, [], config)
        known = {*SETTINGS, *(each.name for each in fields(ModelFlags))} - {"model", "base_url"}
        if unknown := sorted(arguments.keys() - known):
            raise InputError(f"-M takes no {unknown[0]}: it takes {', '.join(sorted(known))}")
        settings = Settings(**{name: arguments.pop(name) for name in arguments.keys() & SETTINGS})
        members = ModelFlags([model_name], base_url=base_url, **arguments).load(settings)
        self._panel = Panel(members, **vars(settings))

    def max_connections(self) -> int:
        return self._panel.concurrency

    async def generate(
        self, input: list[ChatMessage], tools: list[ToolInfo], tool_choice: ToolChoice, config: GenerateConfig
    ) -> ModelOutput:
        """The output's `metadata` is the verdict. The panel has its own sampling, so `config` is not read."""
        from marc_engine.panel import verdict_to_json
        from marc_engine.questions.pasted import answer_line, read_message

        last = input[-1]
        parts = () if isinstance(last.content, str) else last.content
        if tools or any(part.type not in ("text", "image") for part in parts):
            raise InputError("the panel takes text and images, and calls no tools")
        images = [b64decode(part.image.partition(",")[2]) for part in parts if isinstance(part, ContentImage)]
        asked = read_message(last.text, images) if last.role == "user" else None
        if asked is None:
            raise InputError("the last message must be a user's question, with options or a short answer")
        verdict = await self._panel.consult(asked.question)
        output = ModelOutput.from_content(self.model_name, answer_line(verdict.answer, verdict.kind))
        output.metadata = verdict_to_json(verdict)
        return output
