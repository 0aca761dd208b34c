"""Each operation in plain float64. Every back end is held to these."""

import torch


def rms_norm(x, scale, eps):
    x = x.double()
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * scale


def linear(x, weight, bias=None):
    return x.double() @ weight.double().T + (0 if bias is None else bias)


def gated_linear(x, gate, up, activation="silu"):
    functions = {"silu": torch.nn.SiLU(), "gelu": torch.nn.GELU("tanh")}
    return functions[activation](linear(x, gate)) * linear(x, up)


def head_norm(heads, scale, eps):
    """heads: [tokens, heads, size]. The norm spans as many values as the scale has."""
    return rms_norm(heads.reshape(len(heads), -1, len(scale)), scale, eps).view(heads.shape)


def rope(heads, rotary):
    """heads: [tokens, heads, size]. rotary: [tokens, rotated]."""
    rotated = rotary.shape[1]
    (first, second), rest = heads[..., :rotated].double().chunk(2, dim=-1), heads[..., rotated:]
    cos, sin = rotary.double()[:, None].chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin, rest], dim=-1)


def attention(query, key, value, scale=None, window=None):
    """Causal attention over one whole sequence. Each argument is [tokens, heads, size]."""
    tokens, heads, size = query.shape
    key, value = (x.double().repeat_interleave(heads // x.shape[1], dim=1) for x in (key, value))
    scores = torch.einsum("qhd,khd->hqk", query.double(), key) * (scale or size**-0.5)
    age = torch.arange(tokens)[:, None] - torch.arange(tokens)
    scores = scores.masked_fill((age < 0) | (age >= (window or tokens)), -torch.inf)
    return torch.einsum("hqk,khd->qhd", scores.softmax(-1), value).flatten(1)


def probabilities(logits, history, allowed, temperature, top_p, top_k, penalty):
    """The distribution that the sampler draws from."""
    scores = logits.clone()
    seen = scores[history]
    scores[history] = torch.where(seen < 0, seen * penalty, seen / penalty)
    scores = scores.double().masked_fill(~allowed, -torch.inf)
    if temperature == 0:
        return torch.nn.functional.one_hot(scores.argmax(), len(scores)).double()
    if 0 < top_k < len(scores):
        scores[scores < scores.topk(top_k).values[-1]] = -torch.inf
    weights = (scores / temperature).softmax(-1)
    if top_p < 1:
        ranked = weights.sort(descending=True).values
        weights[weights < ranked[(ranked.cumsum(0) < top_p).sum()]] = 0
    return weights / weights.sum()
