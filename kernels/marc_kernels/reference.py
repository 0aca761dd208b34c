"""Each operation in plain float64. The tests hold every back end to these, and so does a GPU's self-check."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from marc_kernels.mixture import SWIGLU_LIMIT, SWIGLU_SLOPE, HostExpert, Mixture
from marc_kernels.ops import Activation, DeltaWeights, HeadNorm, Heads, Rotary
from marc_kernels.quantized import as_floats, stack


def rms_norm(x: Tensor, scale: Tensor, eps: float) -> Tensor:
    x = x.double()
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * scale.to(x.device)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return x.double() @ weight.double().T + (0 if bias is None else bias)


def activate(x: Tensor, activation: Activation) -> Tensor:
    return {"silu": torch.nn.SiLU(), "gelu": torch.nn.GELU("tanh")}[activation](x)


def gated_linear(x: Tensor, gate: Tensor, up: Tensor, activation: Activation = "silu") -> Tensor:
    return activate(linear(x, gate), activation) * linear(x, up)


def expert(x: Tensor, weights: HostExpert, mixture: Mixture) -> Tensor:
    gate, up = linear(x, as_floats(stack([weights.gate, weights.up])), weights.gate_up_bias).chunk(2, dim=1)
    if mixture.activation == "clamped_swiglu":
        gate, up = gate.clamp(max=SWIGLU_LIMIT), up.clamp(-SWIGLU_LIMIT, SWIGLU_LIMIT)
        hidden = gate * (SWIGLU_SLOPE * gate).sigmoid() * (up + 1)
    else:
        hidden = activate(gate, mixture.activation) * up
    return linear(hidden, as_floats(weights.down), weights.down_bias)


def experts(
    x: Tensor,
    scores: Tensor,
    mixture: Mixture,
    weights_of: Callable[[int], HostExpert],
    gains: Tensor | None = None,
    shared: Tensor | None = None,
    expert: Callable[[Tensor, HostExpert, Mixture], Tensor] = expert,
) -> Tensor:
    routed = scores[:, : mixture.experts].double()
    chosen = routed.argsort(descending=True, stable=True).argsort() < mixture.chosen
    shares = (routed.masked_fill(~chosen, -torch.inf) if mixture.normalized else routed).softmax(1)
    shares *= 1 if gains is None else gains
    out = torch.zeros_like(x, dtype=torch.float64)
    for number in chosen.any(0).nonzero().flatten().tolist():
        rows = chosen[:, number]
        out[rows] += shares[rows, number, None] * expert(x[rows], weights_of(number), mixture)
    return out if shared is None else out + scores[:, mixture.experts, None].double().sigmoid() * shared


def head_norm(heads: Tensor, scale: Tensor, eps: float) -> Tensor:
    """heads: [tokens, heads, size]. The norm spans as many values as the scale has."""
    return rms_norm(heads.flatten(1).unflatten(1, (-1, len(scale))), scale, eps).view(heads.shape)


def rope(heads: Tensor, rotary: Tensor) -> Tensor:
    """heads: [tokens, heads, size]. rotary: [tokens, rotated]."""
    rotated = rotary.shape[1]
    (first, second), rest = heads[..., :rotated].double().chunk(2, dim=-1), heads[..., rotated:]
    cos, sin = rotary.double()[:, None].chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin, rest], dim=-1)


def query_key_value(
    qkv: Tensor, heads: Heads, rotary: Rotary | None, norm: HeadNorm | None, position: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """What `rope_store` makes of its rows, each [tokens, heads, size]."""
    query, key, value = qkv.unflatten(1, (-1, heads.size)).split([heads.query, heads.kv, heads.kv], dim=1)
    if norm:
        query, key = head_norm(query, norm.query, norm.eps), head_norm(key, norm.key, norm.eps)
        if norm.value is not None:
            value = head_norm(value, norm.value, norm.eps)
    if rotary:
        query, key = rope(query, rotary.table[position]), rope(key, rotary.table[position])
        if rotary.query_gain is not None:
            query = query * rotary.query_gain[position, None, None]
    return query, key, value


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float | None = None,
    window: int | None = None,
    sinks: Tensor | None = None,
) -> Tensor:
    """Causal attention for the last tokens of one sequence. Each argument is [tokens, heads, size]."""
    _, heads, size = query.shape
    key, value = (x.double().repeat_interleave(heads // x.shape[1], dim=1) for x in (key, value))
    scores = torch.einsum("qhd,khd->hqk", query.double(), key) * (scale or size**-0.5)
    position = torch.arange(len(key), device=key.device)
    age = position[-len(query) :, None] - position
    scores = scores.masked_fill((age < 0) | (age >= (window or len(key))), -torch.inf)
    total = scores.logsumexp(-1, keepdim=True)
    if sinks is not None:
        total = total.logaddexp(sinks.double()[:, None, None])
    return torch.einsum("hqk,khd->qhd", (scores - total).exp(), value).flatten(1)


def delta_rule(x: Tensor, gates: Tensor, weights: DeltaWeights) -> Tensor:
    """The gated delta rule over one whole sequence."""
    reads = torch.stack([(query @ matrix)[:, 0] for query, matrix in delta_states(x, gates, weights)])
    gate = activate(x[:, weights.heads.channels :].double(), "silu")
    return rms_norm(reads, weights.norm, weights.eps).flatten(1) * gate


def delta_states(x: Tensor, gates: Tensor, weights: DeltaWeights) -> Iterator[tuple[Tensor, Tensor]]:
    """Each token's queries, [value heads, 1, size], and the matrices that they read, which then change."""
    heads, functional = weights.heads, torch.nn.functional
    x = x[:, : heads.channels].double()
    windows = functional.pad(x, (0, 0, heads.taps - 1, 0)).unfold(0, heads.taps, 1)
    convolved = functional.silu((windows * weights.convolution.T).sum(-1)).unflatten(1, (-1, heads.size))
    query, key, value = convolved.split([heads.key, heads.key, heads.value], dim=1)
    query, key = (
        (each * (each.square().sum(-1, keepdim=True) + 1e-6).rsqrt()).repeat_interleave(
            heads.value // heads.key, 1
        )
        for each in (query, key)
    )
    strength, time = gates.double().chunk(2, dim=1)
    decay = (-weights.rate * functional.softplus(time + weights.time_bias)).exp()
    matrix = x.new_zeros(heads.value, heads.size, heads.size)
    for q, k, v, beta, alpha in zip(query, key, value, strength.sigmoid(), decay, strict=True):
        matrix *= alpha[:, None, None]
        matrix += k[:, :, None] * beta[:, None, None] * (v[:, None] - k[:, None] @ matrix)
        yield q[:, None] * heads.size**-0.5, matrix


def probabilities(
    logits: Tensor,
    history: Tensor,
    allowed: Tensor,
    biases: Tensor,
    settings: Sequence[float],
) -> Tensor:
    """The distribution that the sampler draws from. `settings` has the columns of `Setting`."""
    temperature, top_p, top_k, penalty, _, _, _, min_p, frequency, presence, reply_start, biased = settings
    tokens, values = biases[: int(biased)].unbind(1)
    scores = logits.index_add(0, tokens.long(), values)
    seen = scores[history]
    scores[history] = torch.where(seen < 0, seen * penalty, seen / penalty)
    counts = history[int(reply_start) :].bincount(minlength=len(scores))
    scores -= frequency * counts + presence * (counts > 0)
    scores = scores.double().masked_fill(~allowed, -torch.inf)
    if temperature == 0:
        return torch.nn.functional.one_hot(scores.argmax(), len(scores)).double()
    if 0 < top_k < len(scores):
        scores[scores < scores.topk(int(top_k)).values[-1]] = -torch.inf
    scores[((scores - scores.max()) / temperature).exp() < min_p] = -torch.inf
    weights = (scores / temperature).softmax(-1)
    if top_p < 1:
        ranked = weights.sort(descending=True).values
        weights[weights < ranked[(ranked.cumsum(0) < top_p).sum()]] = 0
    return weights / weights.sum()
