"""A native build of libllama, with continuous batching and prefixes shared among its sequences.

llama-server reuses a prefix only within one slot. Here a new call takes its longest cached prefix from any
slot. A unified cache then shares those cells; otherwise they are copied to the slot's own stream.
A recurrent state cannot be cut short, so for such a model spare slots keep snapshots where prompts fork.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from bench.drivers import Settings, Terms
from marc_engine.bench.cost import prompt_nodes
from marc_engine.bench.workload import Frontier, TraceCall

MAX_SLOTS = 256  # LLAMA_MAX_SEQ
CELL_PADDING = 256
GGML_TYPES = {"float32": 0, "float16": 1, "bfloat16": 30}


@dataclass
class CacheSlot:
    """A sequence of the KV cache. It keeps its prompt after its call has ended."""

    id: int
    prompt: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    call: int | None = None
    sampler: Any = None
    output: list[int] = field(default_factory=list)
    is_snapshot: bool = False

    def match(self, prompt: NDArray[np.int64]) -> int:
        """How many tokens of `prompt` need no computing. Its last always does."""
        length = min(len(self.prompt), len(prompt) - 1)
        return int(np.append(self.prompt[:length] != prompt[:length], True).argmax())


class LlamaCppDriver:
    def __init__(self, weights: str, terms: Terms, settings: Settings) -> None:
        self.version = f"from llama-cpp-python {llama.__version__}"
        self.settings = settings
        llama.llama_backend_init()
        self.model = llama.llama_model_load_from_file(weights.encode(), llama.llama_model_default_params())
        if not self.model:
            raise RuntimeError(f"cannot load {weights}")
        self.is_recurrent = llama.llama_model_is_hybrid(self.model)
        self.forks: dict[int, list[int]] = defaultdict(list)
        self.batch = llama.llama_batch_init(settings["step_tokens"], 0, 1)
        unified = settings["cache"].startswith("unified")
        longest = terms.context + CELL_PADDING
        self.slot_count = slots = min(
            terms.calls, MAX_SLOTS, MAX_SLOTS if unified else terms.kv_tokens // longest
        )
        params = llama.llama_context_default_params()
        params.n_ctx = min(terms.kv_tokens, slots * longest)
        params.n_seq_max, params.kv_unified = slots, unified
        params.n_batch = params.n_ubatch = self.settings["step_tokens"]
        params.n_threads = params.n_threads_batch = len(terms.cores)
        params.flash_attn_type = int(self.settings["cache"].endswith("flash"))
        # In float32 too: its flash attention would round a float32 cache to float16 anew at every step.
        params.type_k = params.type_v = GGML_TYPES["float16" if settings["float16_kv"] else terms.dtype]
        self.context = llama.llama_init_from_model(self.model, params)
        if not self.context:
            raise RuntimeError("cannot make a context")
        self.memory = llama.llama_get_memory(self.context)

    def run(self, calls: Sequence[TraceCall]) -> list[list[int]]:
        llama.llama_memory_clear(self.memory, False)  # an earlier trace's cells would slow attention
        self.slots = [CacheSlot(id) for id in range(self.slot_count)]
        self.forks.clear()
        for _, end, under in prompt_nodes(calls) if self.is_recurrent else ():
            for index in under:
                if len(under) > 1 and end < len(calls[index].prompt):
                    self.forks[index].append(end)
        frontier = Frontier(calls)
        waiting = deque(frontier.start())
        while frontier.unfinished:
            self._admit(calls, waiting)
            for slot in self.slots:
                while (call := slot.call) is not None and len(slot.output) == calls[call].max_tokens:
                    ready = frontier.finish(call, self._release(slot))
                    # The child with the longest prompt goes first, and takes over its parent's slot.
                    waiting.extendleft(sorted(ready, key=lambda child: len(calls[child].prompt)))
                    self._admit(calls, waiting)
            live = [slot for slot in self.slots if slot.call is not None]
            live = [slot for slot in live if len(slot.output) < calls[slot.call or 0].max_tokens]
            if live:
                self._decode([(s, s.output[-1], len(s.prompt) + len(s.output) - 1, True) for s in live])
        return frontier.outputs

    def read_letters(self, calls: Sequence[TraceCall], spellings: list[list[list[int]]]) -> list[list[float]]:
        """The shares of each call's letters, given the tokens that spell each."""
        llama.llama_memory_clear(self.memory, False)
        self.slots, found = [CacheSlot(0)], []
        for index, tokens in enumerate(spellings):
            self._admit(calls, deque([index]))
            self._release(self.slots[0])
            row = llama.llama_get_logits_ith(self.context, -1)
            logits = np.array([[row[token] for token in letter] for letter in tokens])
            mass = np.exp(logits - logits.max()).sum(axis=1)
            found.append((mass / mass.sum()).tolist())
        return found

    def _admit(self, calls: Sequence[TraceCall], waiting: deque[int]) -> None:
        """Each prompt is a batch of its own: attention then reads only that sequence's cells."""
        while waiting and (idle := [s for s in self.slots if s.call is None and not s.is_snapshot]):
            index = waiting.popleft()
            call, prompt = calls[index], np.array(calls[index].prompt)
            donor, cached = self._donor(prompt)
            slot = donor if donor.call is None and not donor.is_snapshot else idle[0]
            if slot is not donor and cached:
                self._copy(donor, slot)
            llama.llama_memory_seq_rm(self.memory, slot.id, cached, -1)
            slot.prompt, slot.call, slot.sampler, slot.output = prompt, index, _sampler(call, index), []
            spare = [each for each in idle if each is not slot]
            for fork in self.forks[index]:
                if fork > cached and spare:
                    self._prefill(slot, cached, fork)
                    self._copy(slot, snapshot := spare.pop())
                    snapshot.prompt, snapshot.is_snapshot, cached = prompt[:fork], True, fork
            self._prefill(slot, cached, len(prompt))

    def _donor(self, prompt: NDArray[np.int64]) -> tuple[CacheSlot, int]:
        """The slot that can give the most of `prompt`, by preference an idle one, and how much that is."""

        def offer(slot: CacheSlot) -> int:
            length = slot.match(prompt)
            return length if not self.is_recurrent or (slot.is_snapshot and length == len(slot.prompt)) else 0

        donor = max(self.slots, key=lambda slot: (offer(slot), slot.call is None))
        return donor, offer(donor)

    def _copy(self, source: CacheSlot, target: CacheSlot) -> None:
        llama.llama_memory_seq_rm(self.memory, target.id, -1, -1)
        llama.llama_memory_seq_cp(self.memory, source.id, target.id, -1, -1)

    def _prefill(self, slot: CacheSlot, start: int, end: int) -> None:
        rows = [(slot, int(slot.prompt[at]), at, at == len(slot.prompt) - 1) for at in range(start, end)]
        for first in range(0, len(rows), self.settings["step_tokens"]):
            self._decode(rows[first : first + self.settings["step_tokens"]])

    def _release(self, slot: CacheSlot) -> list[int]:
        llama.llama_memory_seq_rm(self.memory, slot.id, len(slot.prompt), -1)
        llama.llama_sampler_free(slot.sampler)
        slot.call = None
        return slot.output

    def _decode(self, rows: Sequence[tuple[CacheSlot, int, int, bool]]) -> None:
        """Runs rows of (slot, token, position, samples)."""
        batch = self.batch
        batch.n_tokens = len(rows)
        for row, (slot, token, position, samples) in enumerate(rows):
            batch.token[row], batch.pos[row], batch.logits[row] = token, position, samples
            batch.n_seq_id[row], batch.seq_id[row][0] = 1, slot.id
        if status := llama.llama_decode(self.context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        for row, (slot, _, _, samples) in enumerate(rows):
            if samples:
                slot.output.append(llama.llama_sampler_sample(slot.sampler, self.context, row))


def _sampler(call: TraceCall, seed: int) -> Any:
    chain = llama.llama_sampler_chain_init(llama.llama_sampler_chain_default_params())
    if call.temperature:
        llama.llama_sampler_chain_add(chain, llama.llama_sampler_init_temp(call.temperature))
        llama.llama_sampler_chain_add(chain, llama.llama_sampler_init_top_p(call.top_p, 1))
        llama.llama_sampler_chain_add(chain, llama.llama_sampler_init_dist(seed))
    else:
        llama.llama_sampler_chain_add(chain, llama.llama_sampler_init_greedy())
    return chain
