"""Sampling with no sort.

Top-k and top-p each come to a *cut*, the lowest score that is kept. The passes over a row's logits are:

1. Find the best token. A greedy row ends here. This pass also brackets top-k's cut.
2. For top-p alone, bracket its cut. Nearly flat logits repeat this pass.
3. List the few scores within the bracket. The exact cut is found from that list.
4. Add up the kept tokens' weights in order of id, as far as the drawn one.

A row with biases, min-p, or a frequency or presence penalty first has its scores written out, and the passes
read those. So other rows take no further pass. That goes by chunks, since whole blocks make registers spill.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from marc_kernels.ops import Rows, SampledRows, Setting

BLOCK = 4096
"""Tokens that a program reads at a time."""
CHUNK = 512
"""Scores that it reads at a time from the list."""

MAX_BRACKET_PASSES = tl.constexpr(4)
INFINITY = tl.constexpr(float("inf"))
LOWEST = tl.constexpr(torch.finfo(torch.float32).min)
SETTINGS = tl.constexpr(len(Setting))
TEMPERATURE = tl.constexpr(Setting.TEMPERATURE.value)
TOP_P = tl.constexpr(Setting.TOP_P.value)
TOP_K = tl.constexpr(Setting.TOP_K.value)
PENALTY = tl.constexpr(Setting.PENALTY.value)
MASK = tl.constexpr(Setting.MASK.value)
NORMALIZE = tl.constexpr(Setting.NORMALIZE.value)
UNIFORM = tl.constexpr(Setting.UNIFORM.value)
MIN_P = tl.constexpr(Setting.MIN_P.value)
FREQUENCY = tl.constexpr(Setting.FREQUENCY.value)
PRESENCE = tl.constexpr(Setting.PRESENCE.value)
REPLY_START = tl.constexpr(Setting.REPLY_START.value)
BIASES = tl.constexpr(Setting.BIASES.value)


class Sampler:
    """Room for `programs` rows at once. Programs take further rows in turn, so the room is bounded."""

    def __init__(self, vocabulary: int, programs: int, device: torch.device) -> None:
        self._block = min(max(triton.next_power_of_2(vocabulary), CHUNK), BLOCK)
        shape = (programs, triton.cdiv(vocabulary, self._block) * self._block)
        self._scores = torch.empty(shape, dtype=torch.float32, device=device)
        self._adjusted = torch.empty_like(self._scores)
        self._seen = torch.zeros(shape, dtype=torch.int8, device=device)  # zero again after each sampled row

    def sample(
        self,
        logits: Tensor,
        rows: Rows,
        sampled: SampledRows,
        masks: Tensor,
        biases: Tensor,
        tokens: Tensor,
        drawn: Tensor,
        normalizer: Tensor,
    ) -> None:
        _sample[(min(len(logits), len(self._seen)),)](
            logits, rows.slot, rows.position, sampled.count, sampled.row, sampled.settings, masks, biases,
            tokens, drawn, normalizer, self._scores, self._adjusted, self._seen,
            masks.stride(0), biases.stride(0), tokens.stride(0),
            VOCABULARY=logits.shape[1], ROOM=self._seen.shape[1], BLOCK=self._block, CHUNK=CHUNK, num_warps=8,
        )  # fmt: skip
        # A launch of its own, since a sequence's later rows read the tokens that its earlier ones replace.
        _append[(triton.cdiv(len(logits), CHUNK),)](
            drawn, rows.slot, rows.position, sampled.count, sampled.row, tokens, tokens.stride(0), CHUNK=CHUNK
        )


@triton.jit
def _sample(
    all_logits: tl.tensor, slots: tl.tensor, positions: tl.tensor, count: tl.tensor, rows: tl.tensor,
    all_settings: tl.tensor, masks: tl.tensor, biases: tl.tensor, tokens: tl.tensor, drawn: tl.tensor,
    normalizer: tl.tensor, all_scores: tl.tensor, all_adjusted: tl.tensor, all_seen: tl.tensor,
    mask_stride: tl.tensor, bias_stride: tl.tensor, token_stride: tl.tensor,
    VOCABULARY: tl.constexpr, ROOM: tl.constexpr, BLOCK: tl.constexpr, CHUNK: tl.constexpr,
) -> None:  # fmt: skip
    own = tl.program_id(0).to(tl.int64) * ROOM
    scores, adjusted, seen = all_scores + own, all_adjusted + own, all_seen + own
    for index in range(tl.program_id(0), tl.load(count), tl.num_programs(0)):
        logits = all_logits + tl.cast(index, tl.int64) * VOCABULARY
        settings = all_settings + index * SETTINGS
        row = tl.load(rows + index)
        slot = tl.load(slots + row).to(tl.int64)
        history = tokens + slot * token_stride
        length = tl.load(positions + row) + 1
        penalty = tl.load(settings + PENALTY)
        line = tl.load(settings + MASK).to(tl.int64)
        mask, masked = masks + line * mask_stride, line != 0

        if tl.load(settings + NORMALIZE) != 0:
            tl.store(normalizer + index, _log_sum_exp(logits, VOCABULARY, BLOCK))
        if penalty != 1:
            _mark(seen, history, length, 1, CHUNK)
        penalty_left = penalty
        if _adjusts(settings):
            _add_biases(logits, settings, biases + slot * bias_stride, adjusted, VOCABULARY, CHUNK)
            _count_reply(settings, history, length, scores, VOCABULARY, CHUNK)
            _write_scores((adjusted, seen, penalty, mask, masked), settings, scores, VOCABULARY, CHUNK)
            logits, penalty_left, masked = adjusted, tl.full([], 1, tl.float32), tl.full([], 0, tl.int1)
        source = (logits, seen, penalty_left, mask, masked)
        token, peak, maxima = _find_best(source, VOCABULARY, BLOCK, CHUNK)
        if tl.abs(peak) == INFINITY:
            token = -1
        elif tl.load(settings + TEMPERATURE) != 0:
            token = _draw(source, settings, peak, maxima, scores, VOCABULARY, BLOCK, CHUNK)
        if penalty != 1:
            _mark(seen, history, length, 0, CHUNK)
        tl.store(drawn + index, token)


@triton.jit
def _append(
    drawn: tl.tensor, slots: tl.tensor, positions: tl.tensor, count: tl.tensor, rows: tl.tensor,
    tokens: tl.tensor, token_stride: tl.tensor, CHUNK: tl.constexpr,
) -> None:  # fmt: skip
    index = tl.program_id(0) * CHUNK + tl.arange(0, CHUNK)
    live = index < tl.load(count)
    row = tl.load(rows + index, live, 0)
    place = tl.load(slots + row).to(tl.int64) * token_stride + tl.load(positions + row) + 1
    tl.store(tokens + place, tl.maximum(tl.load(drawn + index, live, 0), 0), live)


@triton.jit
def _mark(
    seen: tl.tensor, history: tl.tensor, length: tl.tensor, VALUE: tl.constexpr, CHUNK: tl.constexpr
) -> None:
    tl.debug_barrier()
    for start in range(0, length, CHUNK):
        at = start + tl.arange(0, CHUNK)
        tl.store(seen + tl.load(history + at, at < length, 0), VALUE, at < length)
    tl.debug_barrier()


@triton.jit
def _score(source: tl.tuple, token: tl.tensor, VOCABULARY: tl.constexpr) -> tl.tensor:
    """Logits after the penalty and the mask. A NaN becomes +inf, even where masked, to show in the peak."""
    logits, seen, penalty, mask, masked = source
    inside = token < VOCABULARY
    logit = tl.load(logits + token, inside, -INFINITY)
    score = logit
    if penalty != 1:
        penalised = tl.where(logit > 0, tl.div_rn(logit, penalty), logit * penalty)
        score = tl.where(tl.load(seen + token) != 0, penalised, logit)
    if masked:
        allowed = tl.load(mask + token // 32, inside, 0) >> token % 32 & 1
        score = tl.where(allowed != 0, score, -INFINITY)
    return tl.where(logit == logit, score, INFINITY)


@triton.jit
def _adjusts(settings: tl.tensor) -> tl.tensor:
    penalizes = (tl.load(settings + FREQUENCY) != 0) | (tl.load(settings + PRESENCE) != 0)
    return penalizes | (tl.load(settings + BIASES) != 0) | (tl.load(settings + MIN_P) != 0)


@triton.jit
def _add_biases(
    logits: tl.tensor, settings: tl.tensor, biases: tl.tensor, out: tl.tensor,
    VOCABULARY: tl.constexpr, CHUNK: tl.constexpr,
) -> None:  # fmt: skip
    tl.debug_barrier()
    for start in range(0, VOCABULARY, CHUNK):
        token = start + tl.arange(0, CHUNK)
        tl.store(out + token, tl.load(logits + token, token < VOCABULARY, -INFINITY))
    tl.debug_barrier()
    count = tl.load(settings + BIASES).to(tl.int32)
    for start in range(0, count, CHUNK):
        at = start + tl.arange(0, CHUNK)
        biased = tl.load(biases + 2 * at, at < count, 0).to(tl.int32)
        tl.store(
            out + biased, tl.load(logits + biased) + tl.load(biases + 2 * at + 1, at < count), at < count
        )


@triton.jit
def _count_reply(
    settings: tl.tensor, history: tl.tensor, length: tl.tensor, counts: tl.tensor,
    VOCABULARY: tl.constexpr, CHUNK: tl.constexpr,
) -> None:  # fmt: skip
    for start in range(0, VOCABULARY, CHUNK):
        tl.store(counts + start + tl.arange(0, CHUNK), 0.0)
    tl.debug_barrier()
    for start in range(tl.load(settings + REPLY_START).to(tl.int32), length, CHUNK):
        at = start + tl.arange(0, CHUNK)
        tl.atomic_add(counts + tl.load(history + at, at < length, 0), 1.0, at < length, "relaxed")
    tl.debug_barrier()


@triton.jit
def _write_scores(
    source: tl.tuple, settings: tl.tensor, counts: tl.tensor, VOCABULARY: tl.constexpr, CHUNK: tl.constexpr
) -> None:
    """Replaces the source's logits with their scores after all penalties, the mask and min-p."""
    out, min_p = source[0], tl.load(settings + MIN_P)
    frequency, presence = tl.load(settings + FREQUENCY), tl.load(settings + PRESENCE)
    peaks = tl.full([CHUNK], -INFINITY, tl.float32)
    for start in range(0, VOCABULARY, CHUNK):
        token = start + tl.arange(0, CHUNK)
        count = tl.load(counts + token)
        score = _score(source, token, VOCABULARY) - tl.where(count > 0, frequency * count + presence, 0.0)
        tl.debug_barrier()
        tl.store(out + token, score)
        peaks = tl.maximum(peaks, score)
    tl.debug_barrier()
    if min_p > 0:
        cut = tl.max(peaks) + tl.minimum(tl.load(settings + TEMPERATURE) * tl.log(min_p), 0.0)
        for start in range(0, VOCABULARY, CHUNK):
            at = out + start + tl.arange(0, CHUNK)
            tl.store(at, -INFINITY, tl.load(at) < cut)
        tl.debug_barrier()


@triton.jit
def _log_sum_exp(logits: tl.tensor, VOCABULARY: tl.constexpr, BLOCK: tl.constexpr) -> tl.tensor:
    peaks = tl.full([BLOCK], -1e30, tl.float32)
    sums = tl.full([BLOCK], 0, tl.float32)
    for start in range(0, VOCABULARY, BLOCK):
        token = start + tl.arange(0, BLOCK)
        logit = tl.load(logits + token, token < VOCABULARY, -INFINITY)
        new_peaks = tl.maximum(peaks, logit)
        sums = sums * tl.exp(peaks - new_peaks) + tl.exp(logit - new_peaks)
        peaks = new_peaks
    peak = tl.max(peaks)
    return peak + tl.log(tl.sum(sums * tl.exp(peaks - peak)))


@triton.jit
def _find_best(
    source: tl.tuple, VOCABULARY: tl.constexpr, BLOCK: tl.constexpr, CHUNK: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """The first token with the highest score, that score, and the maxima of CHUNK disjoint sets of tokens."""
    peaks = tl.full([BLOCK], -INFINITY, tl.float32)
    best = tl.full([BLOCK], 0, tl.int32)
    for start in range(0, VOCABULARY, BLOCK):
        token = start + tl.arange(0, BLOCK)
        score = _score(source, token, VOCABULARY)
        best = tl.where(score > peaks, token, best)
        peaks = tl.maximum(peaks, score)
    peak = tl.max(peaks)
    maxima = tl.max(tl.reshape(peaks, [BLOCK // CHUNK, CHUNK]), 0)
    return tl.min(tl.where(peaks == peak, best, VOCABULARY)), peak, maxima


@triton.jit
def _draw(
    source: tl.tuple, settings: tl.tensor, peak: tl.tensor, maxima: tl.tensor, scores: tl.tensor,
    VOCABULARY: tl.constexpr, BLOCK: tl.constexpr, CHUNK: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    sharpness = 1 / tl.maximum(tl.load(settings + TEMPERATURE), 1e-30)
    top_k, top_p = tl.load(settings + TOP_K), tl.load(settings + TOP_P)
    limited = (top_k > 0) & (top_k < VOCABULARY)

    # The final cut lies from `cut` to `ceiling`. `total` is the weight that top-p takes its share of.
    cut = tl.full([], LOWEST, tl.float32)
    ceiling = cut
    total = tl.full([], 0, tl.float32)
    if limited:
        # At least k tokens reach the k-th largest of the maxima. With no sharpness, weights are counts.
        tl.debug_barrier()
        tl.store(scores + tl.arange(0, CHUNK), maxima)
        tl.debug_barrier()
        cut = _raise_cut(scores, CHUNK, cut, peak, 0.0, top_k, CHUNK)
        ceiling = tl.full([], INFINITY, tl.float32)
    elif top_p < 1:
        cut, ceiling, total = _bracket(source, peak, sharpness, top_p, VOCABULARY, BLOCK)

    length, above = _shortlist(source, cut, ceiling, peak, sharpness, scores, VOCABULARY, BLOCK)
    if limited:
        cut = _raise_cut(scores, length, cut, peak, 0.0, top_k, CHUNK)
        total = _total(scores, length, cut, peak, sharpness, CHUNK)
    if top_p < 1:
        cut = _raise_cut(
            scores, length, cut, peak, sharpness, tl.maximum(top_p * total - above, 1e-30), CHUNK
        )
    goal = tl.load(settings + UNIFORM) * (above + _total(scores, length, cut, peak, sharpness, CHUNK))
    return _first_past(source, cut, peak, sharpness, goal, VOCABULARY, BLOCK)


@triton.jit
def _weigh(score: tl.tensor, cut: tl.tensor, peak: tl.tensor, sharpness: tl.tensor) -> tl.tensor:
    """A token's probability over the best token's, or 0 below the cut."""
    kept = score >= cut
    return tl.where(kept, tl.exp((tl.where(kept, score, peak) - peak) * sharpness), 0.0)


@triton.jit
def _bracket(
    source: tl.tuple, peak: tl.tensor, sharpness: tl.tensor, top_p: tl.tensor,
    VOCABULARY: tl.constexpr, BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:  # fmt: skip
    """Two scores with top-p's cut and few tokens between them, and the weight of the whole vocabulary."""
    # The best token weighs 1, so all those below `low` weigh less than 1 - top_p of the whole.
    low = peak + tl.log((1 - top_p) / VOCABULARY) / sharpness
    high = tl.full([], INFINITY, tl.float32)
    total = tl.full([], 0, tl.float32)
    passes = tl.full([], 0, tl.int32)
    while passes < MAX_BRACKET_PASSES:
        step = tl.arange(0, 16)
        trials = tl.where(step == 0, LOWEST, low + (tl.minimum(high, peak) - low) / 16 * step)
        weights = tl.full([16], 0, tl.float32)
        for start in range(0, VOCABULARY, BLOCK):
            score = _score(source, start + tl.arange(0, BLOCK)[None, :], VOCABULARY)
            weight = _weigh(score, LOWEST, peak, sharpness)
            weights += tl.sum(tl.where(score >= trials[:, None], weight, 0.0), 1)
        total = tl.max(weights)
        enough = (weights > 0) & (weights >= top_p * total)
        low = tl.maximum(low, tl.max(tl.where(enough, trials, low)))
        high = tl.minimum(high, tl.min(tl.where(enough, high, trials)))
        between = tl.min(tl.where(enough, weights, total)) - tl.max(tl.where(enough, 0.0, weights))
        few = between <= BLOCK * _weigh(low, low, peak, sharpness)
        passes = tl.where(few, MAX_BRACKET_PASSES, passes + 1)
    return low, high, total


@triton.jit
def _shortlist(
    source: tl.tuple, low: tl.tensor, high: tl.tensor, peak: tl.tensor, sharpness: tl.tensor,
    scores: tl.tensor, VOCABULARY: tl.constexpr, BLOCK: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """Lists the scores from `low` to just below `high`. Returns their number, and the weight above them."""
    length = tl.full([], 0, tl.int32)
    above = tl.full([BLOCK], 0, tl.float32)
    tl.debug_barrier()
    for start in range(0, VOCABULARY, BLOCK):
        score = _score(source, start + tl.arange(0, BLOCK), VOCABULARY)
        above += _weigh(score, high, peak, sharpness)
        listed = (score >= low) & (score < high)
        found = tl.sum(listed.to(tl.int32))
        if found > 0:
            tl.store(scores + length + tl.cumsum(listed.to(tl.int32), 0) - 1, score, listed)
        length += found
    tl.debug_barrier()
    return length, tl.sum(above)


@triton.jit
def _raise_cut(
    scores: tl.tensor, length: tl.tensor, cut: tl.tensor, peak: tl.tensor, sharpness: tl.tensor,
    goal: tl.tensor, CHUNK: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The highest cut that keeps a weight of `goal`, or `cut` itself where none does.

    Finds the float's bits from the top, four at a time.
    """
    key = tl.full([], 0, tl.int64)
    for digit in range(8):
        keys = key + (tl.arange(0, 16).to(tl.int64) << (28 - 4 * digit))
        trials = _float_at(keys)
        weights = tl.full([16, CHUNK], 0, tl.float32)
        for start in range(0, length, CHUNK):
            at = start + tl.arange(0, CHUNK)[None, :]
            score = tl.load(scores + at, at < length, -INFINITY)
            weights += tl.where(score >= trials[:, None], _weigh(score, cut, peak, sharpness), 0.0)
        key = tl.max(tl.where(tl.sum(weights, 1) >= goal, keys, key))
    found = _float_at(key)
    return tl.where(found > cut, found, cut)


@triton.jit
def _float_at(key: tl.tensor) -> tl.tensor:
    """Maps 0 ... 2**32 - 1 onto the floats in rising order. Both ends are NaNs, which no score reaches."""
    signed = (key - 2**31).to(tl.int32)
    return tl.where(signed < 0, signed ^ 0x7FFFFFFF, signed).to(tl.float32, bitcast=True)


@triton.jit
def _total(
    scores: tl.tensor, length: tl.tensor, cut: tl.tensor, peak: tl.tensor, sharpness: tl.tensor,
    CHUNK: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    weights = tl.full([CHUNK], 0, tl.float32)
    for start in range(0, length, CHUNK):
        at = start + tl.arange(0, CHUNK)
        weights += _weigh(tl.load(scores + at, at < length, -INFINITY), cut, peak, sharpness)
    return tl.sum(weights)


@triton.jit
def _first_past(
    source: tl.tuple, cut: tl.tensor, peak: tl.tensor, sharpness: tl.tensor, goal: tl.tensor,
    VOCABULARY: tl.constexpr, BLOCK: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The token at which the running weight exceeds `goal`, or the last kept one if it never does."""
    start = tl.full([], 0, tl.int32)
    running = tl.full([], 0, tl.float32)
    block, before = start, running  # the last block that had any weight, and the weight before it
    while (start < VOCABULARY) & (running <= goal):
        added = tl.sum(_weigh(_score(source, start + tl.arange(0, BLOCK), VOCABULARY), cut, peak, sharpness))
        if added > 0:
            block, before = start, running
        running += added
        start += BLOCK
    token = block + tl.arange(0, BLOCK)
    weight = _weigh(_score(source, token, VOCABULARY), cut, peak, sharpness)
    past = (weight > 0) & (before + tl.cumsum(weight, 0) > goal)
    return tl.minimum(tl.min(tl.where(past, token, VOCABULARY)), tl.max(tl.where(weight > 0, token, 0)))
