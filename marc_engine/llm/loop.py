"""The thread that runs steps for as long as there are requests."""

import threading
import time
from concurrent.futures import InvalidStateError
from contextlib import suppress

import torch

from marc_engine.errors import InputError, ModelError, first_line
from marc_engine.llm.generator import Completion
from marc_engine.llm.request import Request
from marc_engine.llm.runner import Launch, Results, Runner
from marc_engine.llm.scheduler import Scheduler, Span
from marc_engine.llm.stats import StepRecord


class Loop:
    """Only its own thread touches the scheduler and the runner; other threads post to its inbox.

    With `overlap`, a step is launched before the one before it is read, so that the host's work hides
    behind the device's.
    """

    def __init__(self, scheduler: Scheduler, runner: Runner, *, overlap: bool, has_text: bool) -> None:
        self.scheduler, self.runner, self.stats = scheduler, runner, scheduler.stats
        self.records: list[StepRecord] | None = None
        """Set this to a list, and a record of each step is added to it."""
        self.failure: ModelError | None = None
        self._overlap, self._has_text = overlap, has_text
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
                    scheduler.waiting.add(request)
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
        if step.spans:
            if self.runner.on_gpu:
                torch.cuda.set_device(self.runner.model.logits.device)  # Triton uses the thread's device
            latest = started, self.runner.launch(step, self.scheduler.page_table)
        due, unread = (unread, latest) if self._overlap else (latest, None)
        if due:
            self._collect(*due)
        return unread

    def _collect(self, started: float, launch: Launch) -> None:
        results, finished = launch.results(), time.perf_counter()
        if -1 in results.drawn:
            raise ArithmeticError("its logits are not finite; try another dtype, or check its weights")
        stats, step, at = self.stats, launch.step, 0
        stats.steps += 1
        stats.replayed_steps += launch.replayed
        stats.rows += step.rows
        stats.sampled_rows += step.sampled_rows
        stats.attended_tokens += launch.attended_tokens
        for span in step.spans:
            if span.sampled_rows and span.version == span.request.version:
                self._take(span, results, at)
            at += span.sampled_rows
        if self.records is not None:
            times = started, launch.time, finished, time.perf_counter()
            self.records.append(
                StepRecord(*times, step.rows, step.sampled_rows, len(step.spans), launch.attended_tokens)
            )

    def _take(self, span: Span, results: Results, first: int) -> None:
        """Gives a request its drawn token, and the next ones for as long as its draft was right."""
        request, reply, tokens = span.request, span.request.reply, span.request.tokens
        if span.scores_prompt:
            scores = [results.logprobs[first + offset] for offset in range(span.sampled_rows)]
            request.prompt_logprobs[span.start + 1 : span.start + 1 + span.sampled_rows] = scores
            return
        if reply.finish_reason:  # it asked for no token
            return self._end(request, request.completion(self._has_text))
        self.stats.drafted_tokens += len(span.draft)
        for offset in range(span.sampled_rows):
            at, position = first + offset, len(tokens)
            constraint, shown = reply.constraint, len(reply.text)
            token = results.drawn[at]
            try:
                reply.accept(token, results.watched.get(at, ()))
            except InputError as error:
                return self._end(request, error)
            self.stats.output_tokens += 1
            self.stats.accepted_tokens += offset > 0
            if at in results.logprobs:
                request.logprobs.append(results.logprobs[at])
            wrong_guess = offset < len(span.draft) and span.draft[offset] != token
            if (
                wrong_guess
                or tokens[position:] != [token]
                or reply.constraint is not constraint
                or reply.finish_reason
            ):
                request.rewind(position)
            if request.on_token:
                try:
                    request.on_token(token, reply.text[shown:], results.logprobs.get(at))
                except Exception as error:
                    return self._end(request, error)
            if reply.finish_reason:
                return self._end(request, request.completion(self._has_text))
            if request.version != span.version:
                return

    def _end(self, request: Request, outcome: Completion | Exception) -> None:
        self.scheduler.remove(request)
        with suppress(InvalidStateError):  # cancelled a moment ago
            if isinstance(outcome, Exception):
                request.future.set_exception(outcome)
            else:
                request.future.set_result(outcome)
