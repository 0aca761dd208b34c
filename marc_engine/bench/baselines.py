"""The workload in transformers, which needs nothing else of this package than the trace."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, ContinuousBatchingConfig, GenerationConfig

from marc_engine.bench.workload import TOP_P, Frontier, TraceCall
from marc_engine.errors import ModelError

KV_PAGE_TOKENS = 32


def load(folder: str, device: str, dtype: str, threads: int | None, random_weights: bool = False) -> Any:
    """The model, with nothing inherited from its generation config: no end token, top-k or penalty."""
    torch.set_num_threads(threads or torch.get_num_threads())
    with torch.device(device if random_weights else "cpu"):
        model: Any = (
            AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder), dtype=getattr(torch, dtype))
            if random_weights
            else AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
        )
    model.generation_config = GenerationConfig(pad_token_id=0)
    return model.to(device).eval()


def padded(model: Any, calls: Sequence[TraceCall], batch: int) -> list[list[int]]:
    """`generate` on left-padded batches of calls that sample alike. A batch of 1 is the plain loop."""
    frontier = Frontier(calls)
    waiting = frontier.start()
    while waiting:
        first = calls[waiting[0]]
        group = [index for index in waiting if calls[index].temperature == first.temperature][:batch]
        waiting = [index for index in waiting if index not in group]
        for index, tokens in zip(group, _generate(model, [calls[index] for index in group]), strict=True):
            waiting += frontier.finish(index, tokens[: calls[index].max_tokens])
    return frontier.outputs


def _generate(model: Any, calls: Sequence[TraceCall]) -> list[list[int]]:
    width = max(len(call.prompt) for call in calls)
    ids = torch.tensor(
        [[-1] * (width - len(call.prompt)) + call.prompt for call in calls], device=model.device
    )
    config = GenerationConfig(max_new_tokens=max(call.max_tokens for call in calls))
    if calls[0].temperature:
        config.update(do_sample=True, temperature=calls[0].temperature, top_p=calls[0].top_p, top_k=0)
    tokens = model.generate(ids.clamp(min=0), attention_mask=(ids >= 0).long(), generation_config=config)
    return tokens[:, width:].tolist()


def continuous(model: Any, calls: Sequence[TraceCall], kv_tokens: int) -> list[list[int]]:
    """transformers' continuous batching, which shares the pages of a common prefix."""
    # A setting can differ by request only if it is switched on here. Greedy calls keep the top token.
    sampling = GenerationConfig(do_sample=True, temperature=0.5, top_p=TOP_P, top_k=1, eos_token_id=-1)
    batching = ContinuousBatchingConfig(
        page_size=KV_PAGE_TOKENS,
        num_blocks=kv_tokens // KV_PAGE_TOKENS,
        max_batch_tokens=512,
        per_request_processors=True,
    )
    frontier = Frontier(calls)
    with model.continuous_batching_context_manager(sampling, continuous_batching_config=batching) as manager:
        ready = frontier.start()
        while frontier.unfinished:
            for index in ready:
                call = calls[index]
                manager.add_request(
                    call.prompt,
                    str(index),
                    call.max_tokens,
                    temperature=call.temperature or 1.0,
                    top_p=call.top_p,
                    top_k=model.config.vocab_size if call.temperature else 1,
                )
            result = manager.get_result()
            if result is None or result.error:
                raise ModelError(f"transformers' continuous batching failed: {result and result.error}")
            ready = frontier.finish(int(result.request_id), result.generated_tokens)
    return frontier.outputs
