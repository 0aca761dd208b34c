"""Whether a real model writes transformers' greedy float32 tokens, with thinking off and on.

python bench/thinking_parity.py QUESTIONS OUT.json

Our engine writes each reply. transformers then reads the prompt and all that was written in one pass, and
each token that we drew must be its likeliest there: so it would have written the same. Each step is kept in
OUT.json, and the same command resumes.
"""

import argparse
import asyncio
import gc
import json
import re
import sys
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils.parametrize import register_parametrization
from transformers import AutoModelForCausalLM, AutoTokenizer

from marc_engine import Engine
from marc_engine.llm import Message, Sampling
from marc_engine.questions import Question, read_questions

Record = dict[str, Any]
SYSTEM = Message("system", "You are a physician. Be brief.")


def chat_of(question: Question) -> list[Message]:
    options = (f"{letter}. {text}" for letter, text in zip(question.letters, question.options, strict=True))
    return [SYSTEM, Message("user", "\n".join([question.question, *options]))]


async def write(engine: Engine, chat: list[Message], sampling: Sampling) -> Record:
    reply = await engine.chat(chat, None, sampling)
    return {
        "chat": list(map(vars, chat)),
        "prompt": engine.encode_chat(chat, thinking=sampling.thinking > 0),
        **{
            name: getattr(reply, name)
            for name in ("thinking", "thinking_ids", "thinking_cut", "text", "token_ids")
        },
    }


async def write_all(args: argparse.Namespace) -> list[Record]:
    questions = islice(
        (each for each in read_questions(args.questions) if isinstance(each, Question)), args.count
    )
    chats = list(map(chat_of, questions))
    engine = Engine(
        args.model, device="cpu", dtype="float32", kv_tokens=2 * args.count * (256 + args.thinking)
    )
    samplings = [Sampling(args.tokens, thinking=budget) for budget in (0, args.thinking)]
    return await asyncio.gather(*(write(engine, chat, each) for each in samplings for chat in chats))


class Widened(torch.nn.Module):
    """Keeps a 16-bit checkpoint at its size in memory, while all arithmetic is in float32."""

    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        return weight.float()


def load_reference(name: str) -> Any:
    model = AutoModelForCausalLM.from_pretrained(name, dtype="auto").eval()
    for module in list(model.modules()):
        for parameter, _ in list(module.named_parameters(recurse=False)):
            register_parametrization(module, parameter, Widened(), unsafe=True)
    return model


@torch.no_grad()
def check(model: Any, tokenizer: Any, record: Record) -> Record:
    """The marks and the fixed date are SmolLM3's, spelled out here so that they are checked too."""
    thinks, thought = record["thinking"] is not None, record["thinking_ids"]
    text = tokenizer.apply_chat_template(
        record["chat"], tokenize=False, add_generation_prompt=True, enable_thinking=thinks
    )
    prompt = tokenizer.encode(
        re.sub("Today Date: .*", "Today Date: 26 July 2024", text), add_special_tokens=False
    )
    opening = "<think>\n" if thinks else ""
    closing = ("\n</think>\n" if record["thinking_cut"] else "\n") if thinks else ""
    tokens = [*prompt]
    drawn: list[int] = []
    for forced, written in ((opening, thought), (closing, record["token_ids"])):
        tokens += tokenizer.encode(forced, add_special_tokens=False)
        drawn += range(len(tokens), len(tokens) + len(written))
        tokens += written
    ids, at = torch.tensor(tokens), torch.tensor(drawn)
    likeliest = model(ids[None], logits_to_keep=at - 1, use_cache=False).logits[0].argmax(-1)
    return {
        "same_prompt": prompt == record["prompt"],
        "drawn": len(drawn),
        "same": int((likeliest == ids[at]).sum()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("questions")
    parser.add_argument("out", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--count", type=int, default=8, help="questions")
    parser.add_argument("--thinking", type=int, default=48, help="a thought's budget")
    parser.add_argument("--tokens", type=int, default=16, help="a reply's budget")
    args = parser.parse_args()

    def save() -> None:
        draft = args.out.with_suffix(".draft")
        draft.write_text(json.dumps(records))
        draft.replace(args.out)

    records = json.loads(args.out.read_text()) if args.out.exists() else asyncio.run(write_all(args))
    save()
    gc.collect()  # the engine's weights go before transformers' come
    if unchecked := [each for each in records if "same" not in each]:
        model, tokenizer = load_reference(args.model), AutoTokenizer.from_pretrained(args.model)
        for record in unchecked:
            record |= check(model, tokenizer, record)
            save()
    for name, thinks in (("off", False), ("on", True)):
        chosen = [each for each in records if (each["thinking"] is not None) == thinks]
        prompts, same, drawn = (sum(each[key] for each in chosen) for key in ("same_prompt", "same", "drawn"))
        print(
            f"thinking {name}: {prompts} of {len(chosen)} prompts and {same} of {drawn} tokens are the same"
        )
    sys.exit(not all(each["same_prompt"] and each["same"] == each["drawn"] for each in records))


if __name__ == "__main__":
    main()
