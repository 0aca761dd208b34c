"""vLLM's CPU build, through its offline engine."""

from collections.abc import Sequence

import vllm
from vllm.sampling_params import RequestOutputKind

from bench.drivers import Settings, Terms
from marc_engine.bench.workload import Frontier, TraceCall

WARM_UP_CONTEXT = 512


class VllmDriver:
    def __init__(self, weights: str, terms: Terms, settings: Settings) -> None:
        self.version = vllm.__version__
        self.llm = vllm.LLM(
            weights,
            dtype=terms.dtype,
            skip_tokenizer_init=True,
            generation_config="vllm",
            enable_prefix_caching=True,
            kv_cache_memory_bytes=terms.kv_bytes,
            max_model_len=max(terms.context, WARM_UP_CONTEXT),
            max_num_seqs=256,
            block_size=settings["block"],
            max_num_batched_tokens=settings["step_tokens"],
            enforce_eager=not settings["compile"],
        )

    def run(self, calls: Sequence[TraceCall]) -> list[list[int]]:
        engine, frontier = self.llm.llm_engine, Frontier(calls)
        ready = frontier.start()
        while frontier.unfinished:
            for index in ready:
                engine.add_request(
                    str(index), {"prompt_token_ids": calls[index].prompt}, _sampling(calls[index])
                )
            ready = []
            for result in engine.step():
                ready += frontier.finish(int(result.request_id), list(result.outputs[0].token_ids))
        return frontier.outputs


def _sampling(call: TraceCall) -> vllm.SamplingParams:
    """No seed and no text: either would cost vLLM time."""
    return vllm.SamplingParams(
        max_tokens=call.max_tokens,
        temperature=call.temperature,
        top_p=call.top_p,
        ignore_eos=True,
        detokenize=False,
        output_kind=RequestOutputKind.FINAL_ONLY,
    )
