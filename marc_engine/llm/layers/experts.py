"""Mixtures of experts as a layer's feed-forward part."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from marc_engine.llm.families.experts import PROJECTIONS, ExpertsSpec, MlpAndExpertsSpec
from marc_engine.llm.layers.mlp import GatedMlp
from marc_engine.llm.layers.tensors import LayerTensors
from marc_engine.llm.layers.workspace import StepWorkspace
from marc_kernels.mixture import HostExpert
from marc_kernels.ops import Join, Rows
from marc_kernels.quantized import alike, as_floats


class RoutedExperts:
    entry = None

    def __init__(self, spec: ExpertsSpec, tensors: LayerTensors) -> None:
        def biases(*names: str) -> Tensor | None:
            return as_floats(tensors.stacked(*names, part="bias")) if spec.bias else None

        def expert(number: int) -> HostExpert:
            gate, up, down = (f"{spec.experts}.{number}.{name}" for name in PROJECTIONS)
            gated = alike([tensors.stacked(gate), tensors.stacked(up)])
            return HostExpert(gated[0], gated[1], tensors.stacked(down), biases(gate, up), biases(down))

        k, mixture = tensors.kernels, spec.mixture
        scored = [spec.router, spec.shared_gate] if spec.shared else [spec.router]
        router, bias = as_floats(tensors.stacked(*scored)), biases(spec.router)
        unused = mixture.score_columns - len(router)
        self.router = k.pack_router(
            pad(router, (0, 0, 0, unused)), None if bias is None else pad(bias, (0, unused))
        )
        self.shared = GatedMlp(spec.shared, tensors) if spec.shared else None
        gains = tensors.floats(spec.gains) if spec.gains else None
        self.weights = k.pack_experts(mixture, map(expert, range(mixture.experts)), gains)

    def run(self, space: StepWorkspace, rows: Rows, x: Tensor, out: Tensor) -> None:
        self.score(space, rows, x)
        self.run_chosen(space, rows, x, out)

    def score(self, space: StepWorkspace, rows: Rows, x: Tensor) -> None:
        space.kernels.linear(x, self.router, space.routes[self.weights.mixture].scores[: len(x)], rows.count)

    def run_chosen(self, space: StepWorkspace, rows: Rows, x: Tensor, out: Tensor) -> None:
        routes, shared = space.routes[self.weights.mixture], None
        if self.shared:
            shared = space.buffer("shared", rows, x.shape[1])
            self.shared.run(space, rows, x, shared)
        space.kernels.experts(x, routes.scores[: len(x)], self.weights, routes, out, rows.count, shared)


class MlpAndExperts:
    def __init__(self, spec: MlpAndExpertsSpec, tensors: LayerTensors) -> None:
        self.mlp, self.experts = GatedMlp(spec.mlp, tensors), RoutedExperts(spec.routed, tensors)
        self.entry, self.eps = self.mlp.entry, tensors.config.norm_eps
        scale = tensors.floats(spec.router_scale).float() * tensors.config.width**-0.5
        self.router_norm = scale.to(tensors.kernels.device)
        norms = spec.mlp.norm_after, spec.routed.norm_before, spec.routed.norm_after
        self.after_mlp, self.before_experts, self.after_experts = (tensors.norm(str(name)) for name in norms)

    def run(self, space: StepWorkspace, rows: Rows, x: Tensor, out: Tensor) -> None:
        k, eps, count = space.kernels, self.eps, rows.count
        normed, result = (space.buffer(f"experts' {name}", rows, x.shape[1]) for name in ("input", "result"))
        residual, total = space.residual[: len(x)], space.buffer("sum", rows, x.shape[1], torch.float32)
        k.add_norm(None, residual, self.router_norm, eps, normed, count)
        self.experts.score(space, rows, normed)
        k.add_norm(None, residual, self.before_experts, eps, normed, count)
        self.experts.run_chosen(space, rows, normed, result)
        self.mlp.run(space, rows, x, total)
        k.add_norm(total, total, None, eps, out, count, Join(self.after_mlp, residual_gain=0))  # in place
        k.add_norm(result, total, None, eps, out, count, Join(self.after_experts))
