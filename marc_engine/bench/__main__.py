"""Measures the engine's latency, throughput and utilisation. docs/benchmarks.md has the method."""

import json
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from marc_engine.bench.command import Parser, one_line_errors, positive
from marc_engine.bench.subject import LARGE, MEDIUM, QWEN_7B_SHAPES, SHAPES, SMALL, Subject, shapes_folder
from marc_engine.bench.workload import Size
from marc_engine.specialists import Placement
from marc_engine.specialists.registry import BUILT_IN

VERSION = 1
"""Of the JSON. Its keys are the results' field names, so a renamed field needs a new version."""


def parse(arguments: Sequence[str] | None) -> Namespace:
    parser = Parser(prog="python -m marc_engine.bench", description=__doc__)
    number: dict[str, Any] = {"type": positive, "metavar": "N"}
    add = parser.add_argument
    add("--json", action="store_true", help="print JSON")
    add("--questions", **number, help="default: 16 on a CPU, 256 on a GPU")
    add("--shorten", **number, help="divides the output lengths; default: 4 on a CPU in float32, else 1")

    add = parser.add_argument_group("the engine").add_argument
    add("--model", metavar="NAME|DIR", help=f"default: {SMALL}")
    add("--random-weights", action="store_true", help="download no weights; default shapes: Qwen2.5-7B's")
    add("--shapes", choices=SHAPES, help="random weights at this model's shapes, in the place of --model")
    add("--layers", **number, help="with --shapes: this many layers")
    add("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    add("--dtype", default="auto", help="auto, float32, bfloat16 or float16")
    add("--quantize", metavar="NAME", help="int8 or int4; on a GPU also fp8, and kv as in fp8+kv")
    add("--kernels", metavar="NAME", help="an instruction set, triton or flash_attn")
    add("--threads", **number, help="CPU threads")
    add("--kv-tokens", **number, help="the size of the KV pool")
    add("--batch-size", dest="max_sequences", **number, help="the most sequences in a step")
    add("--step-tokens", dest="max_step_tokens", **number, help="the most tokens in a step")
    add("--without", action="append", default=[], metavar="NAME", help="switch an optimisation off")

    add = parser.add_argument_group("the standard benchmark").add_argument
    add("--bulk-only", action="store_true", help="skip the question alone, and the run with formats")
    add("--profile", type=Path, metavar="DIR", help="say where the time goes; save a figure and a trace")
    add("--baseline", action="append", default=[], choices=("loop", "batched"), help="time transformers too")

    others = parser.add_argument_group("other benchmarks")
    add = others.add_mutually_exclusive_group().add_argument
    add("--ablation", "--worth", action="store_true", help="the workload with each optimisation off in turn")
    add("--tune", action="store_true", help="time a GPU's tiles, and save the fastest for this card")
    add("--linear", action="store_true", help="our matmul against oneDNN's")
    add("--scores", action="store_true", help="our scores against scikit-learn's and torchmetrics'")
    add("--speculation", metavar="FILE", help="speculation's gain on these questions, one at a time")
    add("--changes", metavar="FILE", help="how many answers to these the batch and quantizing change")
    add("--specialists", nargs="*", choices=BUILT_IN, help="fused inference against PyTorch's; default: all")
    add("--read", nargs="+", metavar=("DIR", "FILE"), help="where a trained specialist's time goes on files")
    others.add_argument("--mode", default="full", help="the panel's mode for a FILE: full, vote or fast")

    args = parser.parse_args(arguments)
    if (args.shapes and args.model) or (args.layers and not args.shapes):
        parser.error("--shapes takes the place of --model, and --layers needs --shapes")
    if args.shapes:
        args.model, args.random_weights = shapes_folder(args.shapes, args.layers), True
    other = args.ablation or args.linear or args.scores or args.speculation or args.changes
    other = other or args.tune or args.read or args.specialists is not None
    if other and (args.bulk_only or args.profile or args.baseline):
        parser.error("--bulk-only, --profile and --baseline belong to the standard benchmark")
    return args


def measure(args: Namespace) -> Any:
    """A frozen dataclass that prints as text. Each benchmark is imported only when it is chosen."""
    placement = Placement(args.device, args.dtype, args.threads)
    if args.read:
        from marc_engine.bench.reading import time_reading

        return time_reading(args.read[0], args.read[1:], placement)
    if args.specialists is not None:
        from marc_engine.bench.specialists import compare

        return compare(args.specialists or BUILT_IN, placement)
    model = args.model or (QWEN_7B_SHAPES if args.random_weights else SMALL)
    given = {field.name: getattr(args, field.name) for field in fields(Subject)}
    given |= {"model": model, "without": tuple(args.without)}
    subject = Subject(**given)
    size = Size(args.questions, args.shorten)
    if args.ablation:
        from marc_engine.bench.ablation import ablate

        return ablate(subject, size)
    if args.tune:
        from marc_engine.bench.tuning import tune

        return tune(subject)
    if args.linear:
        from marc_engine.bench.linear import compare_matmuls

        return compare_matmuls(
            subject, [args.model] if args.model else [SMALL, MEDIUM, LARGE, QWEN_7B_SHAPES]
        )
    if args.speculation or args.changes:
        from marc_engine.bench import natural

        study = natural.speculation if args.speculation else natural.changes
        return study(subject, args.speculation or args.changes, args.questions, args.mode)
    from marc_engine.bench.standard import benchmark

    return benchmark(subject, size, alone=not args.bulk_only, profile=args.profile, against=args.baseline)


def main(arguments: Sequence[str] | None = None) -> None:
    args = parse(arguments)
    with one_line_errors():
        if args.scores:
            from marc_engine.bench import scores

            comparisons = scores.measure()
            data, text = {"races": [each.to_json() for each in comparisons]}, scores.table(comparisons)
        else:
            result = measure(args)
            data, text = asdict(result), str(result)
    print(json.dumps({"version": VERSION} | data) if args.json else text)


if __name__ == "__main__":
    main()
