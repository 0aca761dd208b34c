"""The thread that runs steps for as long as there are requests."""

import threading
import time
from concurrent.futures import InvalidStateError
from contextlib import nullcontext, suppress

import torch

from marc_engine.errors import InputError, ModelError, first_line
from marc_engine.llm.generator import Completion
from marc_engine.llm.readout import Results
from marc_engine.llm.request import Request
from marc_engine.llm.runner import Launch, Runner
from marc_engine.llm.scheduler import Scheduler
from marc_engine.llm.stats import StepRecord

_CORES = threading.Lock()


class Loop:
    """Only its own thread touches the scheduler and the runner; other threads post to its inbox.

    With `overlap`, a step is launched before the one before it is read, so that the host's work hides
    behind the device's. Loops with `takes_turns` run one step at a time between them: each wants most of the
    CPU's cores, and its threads would spin while they wait for another's.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        runner: Runner,
        *,
        overlap: bool,
        has_text: bool,
        takes_turns: bool = False,
    ) -> None:
        self.scheduler, self.runner, self.stats = scheduler, runner, scheduler.stats
        self.records: list[StepRecord] | None = None
        """Set this to a list, and a record of each step is added to it."""
        self.failure: ModelError | None = None
        self._overlap, self._has_text = overlap, has_text
        self._turn = _CORES if takes_turns else nullcontext()
        self._lock = threading.Lock()
        self._inbox: list[Request] = []  # new requests, and cancelled ones again
        self._thread: threading.Thread | None = None

    def submit(self, requests: list[Request]) -> None:
        for request in requests:
            self._post_when_cancelled(request)
        self._post(requests)

    def wait(self) -> None:
        """Returns once every request has ended and given back its pages."""
        while thread := self._thread:
            thread.join()

    def _post_when_cancelled(self, request: Request) -> None:
        # The list is emptied at the end, or the future would keep its request in a cycle.
        held = [request]
        request.future.add_done_callback(
            lambda future: self._post([held.pop()]) if future.cancelled() else held.pop()
        )

    def _post(self, requests: list[Request]) -> None:
        with self._lock:
            self._inbox += requests
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="marc-engine", daemon=False)
                self._thread.start()

    def _serve(self) -> None:
        scheduler = self.scheduler
        unread: tuple[float, Launch] | None = None
        while True:
            with self._lock:
                posted, self._inbox = self._inbox, []
                if not (posted or scheduler.waiting or scheduler.running or unread):
                    self._thread = None
                    return
            for request in posted:
                if request.future.cancelled():
                    scheduler.remove(request)
                else:
                    scheduler.add(request)
            try:
                if self.failure is None:
                    unread = self._step(unread)
            except Exception as error:  # the cache may now hold anything, so the engine stays failed
                self.failure, unread = ModelError(f"the model failed: {first_line(error)}"), None
                self.failure.__cause__ = error
            if self.failure is not None:
                for request in [*scheduler.waiting, *scheduler.running]:
                    self._end(request, self.failure)

    def _step(self, unread: tuple[float, Launch] | None) -> tuple[float, Launch] | None:
        started, latest = time.perf_counter(), None
        step = self.scheduler.schedule()
        if step.rows:
            if self.runner.on_gpu:
                torch.cuda.set_device(self.runner.model.logits.device)  # Triton uses the thread's device
            with self._turn:
                latest = started, self.runner.launch(step, self.scheduler.page_table)
        due, unread = (unread, latest) if self._overlap else (latest, None)
        if due:
            self._collect(*due)
        return unread

    def _collect(self, started: float, launch: Launch) -> None:
        results, finished = launch.results(), time.perf_counter()
        if -1 in results.drawn:
            raise ArithmeticError("its logits are not finite; try another dtype, or check its weights")
        stats, step, drawn, at = self.stats, launch.step, results.drawn, 0
        stats.steps += 1
        stats.replayed_steps += launch.replayed
        stats.rows += step.rows
        stats.sampled_rows += step.sampled_rows
        stats.attended_tokens += launch.attended_tokens
        columns = zip(step.requests, step.versions, step.starts, step.sampled_counts, strict=True)
        for index, (request, version, start, count) in enumerate(columns):
            if not count or version != request.version:
                pass
            elif start < request.scored_rows:
                scores = [results.logprobs[at + offset] for offset in range(count)]
                request.prompt_logprobs[start + 1 : start + 1 + count] = scores
            elif count > 1:
                self._take_draft(request, step.drafts[index], results, at)
            elif request.on_token or at in results.logprobs or not request.reply.accept_ordinary(drawn[at]):
                self._take(request, results, at)
            else:
                stats.output_tokens += 1
            at += count
        if self.records is not None:
            times = started, launch.time, finished, time.perf_counter()
            self.records.append(
                StepRecord(*times, step.rows, step.sampled_rows, len(step.requests), launch.attended_tokens)
            )

    def _take(self, request: Request, results: Results, at: int) -> None:
        """Gives a request the token that sampled row `at` drew."""
        reply, tokens, token = request.reply, request.tokens, results.drawn[at]
        if reply.finish_reason:  # it asked for no token
            return self._end(request, request.completion(self._has_text))
        position, constraint = len(tokens), reply.constraint
        shown = len(reply.text) if request.on_token else 0
        try:
            reply.accept(token, results.watched.get(at, ()))
        except InputError as error:
            return self._end(request, error)
        self.stats.output_tokens += 1
        if at in results.logprobs:
            request.logprobs.append(results.logprobs[at])
        kept = len(tokens) == position + 1 and tokens[position] == token
        if not kept or reply.constraint is not constraint or reply.finish_reason:
            request.rewind(position)
        if request.on_token:
            try:
                request.on_token(token, reply.text[shown:], results.logprobs.get(at))
            except Exception as error:
                return self._end(request, error)
        if reply.finish_reason:
            self._end(request, request.completion(self._has_text))

    def _take_draft(self, request: Request, draft: tuple[int, ...], results: Results, first: int) -> None:
        """Gives a request its drawn token, and the next ones for as long as its draft was right."""
        self.stats.drafted_tokens += len(draft)
        version = request.version
        for at, guess in enumerate(draft, first):
            position = len(request.tokens)
            self._take(request, results, at)
            if request.version != version:
                return
            if guess != results.drawn[at]:
                return request.rewind(position)
            self.stats.accepted_tokens += 1
        self._take(request, results, first + len(draft))

    def _end(self, request: Request, outcome: Completion | Exception) -> None:
        self.scheduler.remove(request)
        with suppress(InvalidStateError):  # cancelled a moment ago
            if isinstance(outcome, Exception):
                request.future.set_exception(outcome)
            else:
                request.future.set_result(outcome)
