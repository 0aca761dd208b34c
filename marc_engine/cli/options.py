"""Options that several commands take, and the library's values for them.

A command annotates its parameters with these: `model: ModelNames = None`, `device: Device = "auto"`.
Where a default is None, the library's own applies.
"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from marc_engine.defaults import DEFAULT_MODEL
from marc_engine.errors import InputError
from marc_engine.panel_settings import SETTINGS

# For runs.Model
ModelNames = Annotated[
    list[str] | None,
    Option(
        "--model",
        metavar="NAME|DIR",
        show_default=DEFAULT_MODEL,
        help="A Hugging Face model, its folder or a GGUF file; or a remote one, as NAME@URL or with "
        "--base-url. In ask, run, calibrate and serve, repeat it for a panel of several.",
    ),
]
BaseUrl = Annotated[
    str | None,
    Option(
        "--base-url",
        metavar="URL",
        help="Send the text to this OpenAI-compatible endpoint, with the key in OPENAI_API_KEY.",
    ),
]
Timeout = Annotated[
    float | None,
    Option("--timeout", metavar="SECONDS", help="How long to wait for the endpoint before asking again."),
]
ReasoningEffort = Annotated[
    str | None,
    Option(
        "--reasoning-effort", metavar="LEVEL", help="How much the endpoint's model thinks: none, low, high..."
    ),
]
Revision = Annotated[
    str | None, Option("--revision", metavar="REV", help="The model's branch, tag or commit on Hugging Face.")
]
AdapterName = Annotated[
    str | None, Option("--adapter", metavar="NAME|DIR", help="A PEFT LoRA adapter, merged into the model.")
]
Backend = Annotated[
    str,
    Option(
        "--backend", metavar="NAME", help="auto, native, or transformers, which is slower and runs any model."
    ),
]
Device = Annotated[str, Option("--device", metavar="DEVICE", help="auto, cpu, cuda or cuda:N.")]
Dtype = Annotated[str, Option("--dtype", metavar="DTYPE", help="auto, float32, bfloat16 or float16.")]
Quantize = Annotated[
    str | None,
    Option(
        "--quantize",
        metavar="NAME",
        help="int8 or int4; on a GPU also fp8, and kv as in fp8+kv. It changes some answers.",
    ),
]
Threads = Annotated[int | None, Option("--threads", min=1, metavar="N", help="CPU threads for each engine.")]
BatchSize = Annotated[
    int | None,
    Option(
        "--batch-size",
        min=1,
        metavar="N",
        help="The most sequences in a model step, or calls at an endpoint.",
    ),
]
KvTokens = Annotated[int | None, Option("--kv-tokens", min=1, metavar="N", help="The size of the KV cache.")]


def panel_option(name: str) -> Any:
    """The flag of one of the panel's settings."""
    setting, flag = SETTINGS[name], name.replace("_", "-")
    both_ways = f"/--no-{flag}" if setting.kind is bool else ""
    return Option(f"--{flag}{both_ways}", metavar=setting.metavar, help=setting.help)


# Of the panel's settings, those that a command may take without the others
Prompts = Annotated[str | None, panel_option("prompts")]
Seed = Annotated[int, panel_option("seed")]
Formula = Annotated[str | None, panel_option("formula")]
Threshold = Annotated[float | None, panel_option("threshold")]
Rule = Annotated[str | None, panel_option("rule")]
Calibrator = Annotated[str | None, panel_option("calibrator")]

# For runs.Selection
Files = Annotated[list[str], Argument(metavar="FILE...", help="Question files, or hf:// paths.")]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="ROLE=NAME",
        help="The file's column for a role, such as question, options, answer or image. Repeatable.",
    ),
]
LabelBase = Annotated[
    int | None,
    Option("--label-base", min=0, max=1, metavar="0|1", help="The number that names the first option."),
]
FileKind = Annotated[
    str | None,
    Option("--kind", metavar="choice|several|number|text", help="The kind of all the files' questions."),
]
FileTolerance = Annotated[
    float | None, Option("--tolerance", metavar="X", help="The relative tolerance of numbers: 0.05 is 5%.")
]
Subjects = Annotated[
    list[str] | None, Option("--subject", metavar="NAME", help="Only this subject. Repeatable.")
]
Sample = Annotated[int | None, Option("--sample", min=1, metavar="N", help="A random N of the questions.")]
PerFile = Annotated[bool, Option("--per-file", help="Take --sample from each file.")]
SampleSeed = Annotated[int, Option("--sample-seed", metavar="N", help="Seeds --sample.")]
Limit = Annotated[int | None, Option("--limit", min=1, metavar="N", help="Only the first N questions.")]

# For runs.sweep
Workers = Annotated[
    int | None,
    Option("--workers", min=1, metavar="N", help="Engines: one for each GPU or share of the cores."),
]
RayAddress = Annotated[str | None, Option("--ray", metavar="ADDRESS", help="Use this existing Ray cluster.")]
MaxHours = Annotated[
    float | None, Option("--max-hours", metavar="HOURS", help="Stop cleanly after this long.")
]

# For cases.Orchestrator
Store = Annotated[Path, Option("--store", metavar="DIR", help="Keeps the cases and their reviews.")]
Embedder = Annotated[str, Option("--embedder", metavar="NAME|DIR", help="Embeds findings and reasoning.")]
Specialists = Annotated[
    list[str] | None, Option("--specialist", metavar="DIR", help="A checkpoint of `marc train`. Repeatable.")
]
Calibration = Annotated[
    Path | None, Option("--calibration", metavar="FILE", help="For cases, from `marc calibrate STORE`.")
]
CASE_THRESHOLD = "Escalate a case whose uncertainty is over this. With none and no calibration, all are."
Ceiling = Annotated[
    float | None, Option("--ceiling", metavar="0..1", help="Let reviews raise the case threshold this far.")
]
Momentum = Annotated[float, Option("--momentum", metavar="0..1", help="Smooths the case threshold's moves.")]
Severity = Annotated[
    float, Option("--severity", metavar="0..1", help="How far a severe task lowers the case threshold.")
]
Margin = Annotated[
    float, Option("--margin", metavar="0..0.5", help="Always escalate a probability this close to 0.5.")
]
StepTokens = Annotated[
    int,
    Option(
        "--step-tokens", min=0, metavar="N", help="The budget of each step of a case's reasoning; 0 skips it."
    ),
]

Scorer = Annotated[str, Option("--scorer", metavar="NAME|DIR", help="BERTScore's encoder, or none.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


def column_map(columns: list[str] | None) -> dict[str, str] | None:
    mapping: dict[str, str] = {}
    for each in columns or ():
        role, _, name = each.partition("=")
        if not name:
            raise InputError(f"--column takes ROLE=NAME, such as question=stem, not {each!r}")
        if role in mapping:
            raise InputError(f"--column names {role} twice; several columns go as {role}=first,second")
        mapping[role] = name
    return mapping or None
