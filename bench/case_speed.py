"""Races cases in bulk against the same steps, one at a time, in transformers and eager PyTorch.

python -m bench.case_speed PTBXL_DIR ECG_CHECKPOINT

Each case has an ECG for the specialist, a synthetic echo finding, and the three cardiac tasks. Both sides
embed, check for contradiction, draw the ECG and store the outcome, at one precision and on the same threads.
"""

import argparse
import time
from collections.abc import Sequence
from itertools import islice, takewhile
from operator import eq
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import AutoTokenizer, DynamicCache, RepetitionPenaltyLogitsProcessor

from bench.case_cohorts import ptbxl, synthetic
from marc_engine import Engine, specialists
from marc_engine.bench import baselines
from marc_engine.cases import Case, Orchestrator, Outcome
from marc_engine.cases.evidence import load_embedder
from marc_engine.cases.fields import parse_case
from marc_engine.llm import Choice, Completion, Field, Format, Message, Sampling, Text
from marc_engine.specialists import eager
from marc_engine.specialists.checkpoint import load_card, load_network
from marc_engine.specialists.reader import Reader


class Transformers:
    """A `Generator` on transformers' model. It reuses the KV cache of what a call shares with the last."""

    concurrency = 1

    def __init__(self, name: str, dtype: str) -> None:
        self.model, self.tokenizer = (
            baselines.load(name, "cpu", dtype, None),
            AutoTokenizer.from_pretrained(name),
        )
        self.cache, self.cached = DynamicCache(), list[int]()

    async def chat(
        self, messages: Sequence[Message], reply: Format | None = None, sampling: Sampling | None = None
    ) -> Completion:
        prompt = self.tokenizer.apply_chat_template(
            [*map(vars, messages)], add_generation_prompt=True, tokenize=False
        )
        tokens, fields = self._encode(str(prompt)), {}
        start = len(tokens)
        for part in reply or ():
            if isinstance(part, str):
                tokens += self._encode(part)
            elif isinstance(part, Text):
                fields[part.name] = self._text(tokens, part, sampling or Sampling())
            elif isinstance(part, Choice):
                chances = self._logits(tokens).softmax(-1)[0]
                mass = {
                    o: sum(chances[self._encode(s + o)[0]].item() for s in ("", " ")) for o in part.options
                }
                fields[part.name] = Field(max(mass, key=mass.__getitem__), probabilities=mass)
        return Completion(str(self.tokenizer.decode(tokens[start:])), tokens[start:], fields=fields)

    def _text(self, tokens: list[int], part: Text, sampling: Sampling) -> Field:
        penalty: Any = RepetitionPenaltyLogitsProcessor(sampling.repetition_penalty)
        text = ""
        for _ in range(part.max_tokens):
            token = int(penalty(torch.tensor([tokens]), self._logits(tokens)).argmax())
            piece = str(self.tokenizer.decode([token]))
            if token == self.tokenizer.eos_token_id or "\n" in piece:
                return Field(text.strip())
            tokens.append(token)
            text += piece
        return Field(text.strip(), cut=True)

    def _logits(self, tokens: list[int]) -> torch.Tensor:
        shared = sum(takewhile(bool, map(eq, self.cached, tokens[:-1], strict=False)))
        with torch.inference_mode():
            if shared < len(self.cached):
                self.cache.crop(shared - len(self.cached))
            # The cache goes by position, since its keyword differs among the versions that we allow.
            output = self.model(torch.tensor([tokens[shared:]]), None, None, self.cache, logits_to_keep=1)
        self.cached = list(tokens)
        return output.logits[:, -1].float()

    def _encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False)


class EagerReader(Reader):
    def __init__(self, folder: Path, dtype: str) -> None:
        card = load_card(folder)
        super().__init__(card, load_network(folder, card), specialists.Placement("cpu", dtype))
        self.model = eager.Eager(load_network(folder, card)).to(getattr(torch, dtype)).eval()

    def write(self, inputs: Sequence[eager.Input]) -> list[eager.Written]:
        return eager.generate(self.model, inputs)


def workload(folder: Path, count: int) -> list[Case]:
    cases = []
    for real, made_up in zip(islice(ptbxl(folder), count), synthetic(count), strict=True):
        fields = {key: real.get(key) for key in ("id", "age", "sex", "ecg_file")}
        cases.append(parse_case(fields | {key: made_up[key] for key in made_up if "echo" in key}, "", str))
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("ptbxl", type=Path)
    parser.add_argument("specialist", type=Path)
    parser.add_argument("--cases", type=int, default=100)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--embedder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--only-ours", action="store_true")
    args = parser.parse_args()
    warm_up, *cases = workload(args.ptbxl, args.cases + 1)
    engine, embedder = Engine(args.model, device="cpu", dtype=args.dtype), load_embedder(args.embedder, "cpu")
    dtype = engine.info.dtype

    def lap(name: str, generator: Any, specialist: specialists.Specialist, bulk: bool) -> float:
        with (
            TemporaryDirectory() as store,
            Orchestrator(generator, store=store, embedder=embedder, specialists=[specialist]) as orchestrator,
        ):
            if errors := orchestrator.assess(warm_up).errors:
                raise SystemExit(errors[0])
            start = time.perf_counter()
            outcomes: list[Outcome] = (
                orchestrator.assess_all(cases) if bulk else [*map(orchestrator.assess, cases)]
            )
            seconds = time.perf_counter() - start
        tokens = sum(
            len(engine.tokenizer.encode(step)) for each in outcomes for step in each.reasoning.values()
        )
        faults = sum(len(each.errors) for each in outcomes)
        print(
            f"{name}: {seconds:.1f} s, {len(cases)} cases, {tokens:,} tokens of reasoning, {faults} errors",
            flush=True,
        )
        return seconds

    print(f"{args.model}, {dtype}, {torch.get_num_threads()} threads")
    ours = lap("Ours", engine, specialists.load(args.specialist, "cpu", dtype), bulk=True)
    if not args.only_ours:
        theirs = lap(
            "One at a time", Transformers(args.model, dtype), EagerReader(args.specialist, dtype), bulk=False
        )
        print(f"Ratio: {theirs / ours:.2f}")


if __name__ == "__main__":
    main()
