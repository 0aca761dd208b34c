"""OpenVINO GenAI's continuous batching pipeline."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import openvino
import openvino_genai as genai

from bench.drivers import Settings, Terms
from marc_engine.bench.workload import Frontier, TraceCall, plain_trace

BLOCK = 32  # tokens in a KV block, on a CPU
STATES = 8  # for each call: a state at the end of each block that is its own
PRECISIONS = {"bfloat16": "bf16", "float32": "f32"}


class OpenVinoDriver:
    def __init__(self, weights: str, terms: Terms, settings: Settings) -> None:
        self.version = genai.__version__
        self.settings = settings
        scheduler = genai.SchedulerConfig()
        scheduler.enable_prefix_caching = True
        scheduler.num_kv_blocks = terms.kv_tokens // BLOCK
        scheduler.max_num_batched_tokens = settings["step_tokens"]
        if "linear_attention" in Path(weights, "config.json").read_text():
            # Left alone, it keeps a recurrent state so seldom that our prompts would share nothing.
            scheduler.cache_interval_multiplier = 1
            scheduler.num_linear_attention_blocks = STATES * terms.calls
        # Left alone, the KV cache and the activations may be quantised to 8 bits.
        properties = {
            "INFERENCE_PRECISION_HINT": PRECISIONS[terms.dtype],
            "KV_CACHE_PRECISION": PRECISIONS[terms.dtype],
            **({} if terms.bits else {"DYNAMIC_QUANTIZATION_GROUP_SIZE": 0}),
            "INFERENCE_NUM_THREADS": len(terms.cores),
            "ENABLE_CPU_PINNING": settings["pin"],
            "sampler_num_threads": len(terms.cores) if settings["parallel_sampler"] else 1,
        }
        self.pipeline = genai.ContinuousBatchingPipeline(weights, scheduler, "CPU", properties)
        self.run(plain_trace(1, 1, 1))
        pool = self.pipeline.get_metrics().kv_cache_size_in_bytes
        if pool < terms.kv_bytes:  # recurrent states make it larger
            raise RuntimeError(f"its KV pool has {pool} bytes, not {terms.kv_bytes}: a lower precision")

    def run(self, calls: Sequence[TraceCall]) -> list[list[int]]:
        frontier = Frontier(calls)
        running: dict[int, Any] = {}
        prefilling: dict[tuple[int, ...], int] = {}
        waiting = frontier.start()
        while frontier.unfinished:
            # The cache is searched only when a request is added. So a call waits for the prefill of another
            # that starts alike, or both would compute their common prefix.
            held = []
            for index in waiting:
                opening = tuple(calls[index].prompt[:BLOCK])
                if self.settings["stagger"] and prefilling.setdefault(opening, index) != index:
                    held.append(index)
                else:
                    running[index] = self._add(index, calls[index])
            waiting = held
            self.pipeline.step()
            prefilling = {key: index for key, index in prefilling.items() if not running[index].can_read()}
            for index, handle in list(running.items()):
                if handle.get_status() != genai.GenerationStatus.RUNNING:
                    waiting += frontier.finish(index, running.pop(index).read_all()[0].generated_ids)
        return frontier.outputs

    def _add(self, index: int, call: TraceCall) -> Any:
        config = genai.GenerationConfig(max_new_tokens=call.max_tokens, ignore_eos=True)
        if call.temperature:
            config.do_sample, config.temperature, config.top_p = True, call.temperature, call.top_p
        return self.pipeline.add_request(index, openvino.Tensor(np.array([call.prompt], np.int64)), config)
