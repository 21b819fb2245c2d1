"""The networks that turn a passage's state into LoRA factors: ours, upstream's, and that of 0.1.0."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from workbench.lm.factors import Factors, LowRank

HIDDEN_WIDTH = 32
States = Float[Tensor, "passage width"]
# For each projection, its A and then its B: [passage, layer, value].
Outputs = list[Tensor]


def layer_and_projection(module: str) -> tuple[int, str]:
    """(3, "mlp.up_proj") for "model.layers.3.mlp.up_proj"; layer -1 for a module outside the blocks."""
    parts = module.split(".")
    place = next((place for place, part in enumerate(parts) if part.isdigit()), None)
    return (-1, module) if place is None else (int(parts[place]), ".".join(parts[place + 1 :]))


class Target(NamedTuple):
    """The form of the update that is made for one module."""

    inputs: int
    outputs: int
    rank: int
    scale: float


def targets_like(example: Factors, scale: float | None) -> dict[str, Target]:
    return {
        module: Target(
            update.a.shape[1],
            len(update.b),
            len(update.a),
            update.scale if scale is None else scale,
        )
        for module, update in example.items()
    }


class FactorNetwork(nn.Module):
    """Subclasses define `forward`. `groups` holds each projection's modules, layer by layer."""

    def __init__(self, targets: Mapping[str, Target], width: int) -> None:
        super().__init__()
        self.targets = targets
        self.shapes = {
            module: (
                torch.Size((target.rank, target.inputs)),
                torch.Size((target.outputs, target.rank)),
            )
            for module, target in targets.items()
        }
        self.scales = {module: target.scale for module, target in targets.items()}
        groups: dict[object, list[str]] = {}
        for module in sorted(targets, key=layer_and_projection):
            kind = layer_and_projection(module)[1], self.shapes[module]
            groups.setdefault(kind, []).append(module)
        self.groups = list(groups.values())
        # The modules and the number of values behind each of the outputs.
        self.sizes = [
            (modules, shape.numel()) for modules in self.groups for shape in self.shapes[modules[0]]
        ]

    def read(self, states: States) -> States:
        """What `forward` takes, given the model's final hidden states."""
        return states

    def error(self, made: Outputs, wanted: Outputs) -> Tensor:
        """The sum of every factor's mean squared error, as a mean over passages."""
        pairs = zip(made, wanted, strict=True)
        return torch.stack(
            [(ours - theirs).square().mean(dim=(0, 2)).sum() for ours, theirs in pairs]
        ).sum()

    def as_outputs(self, factors: Sequence[Factors]) -> Outputs:
        """Factors in the form that `forward` gives."""
        return [
            torch.stack(
                [
                    torch.stack([getattr(updates[module], side).flatten() for module in modules])
                    for updates in factors
                ]
            )
            for modules in self.groups
            for side in "ab"
        ]

    def as_factors(self, outputs: Sequence[Tensor]) -> list[dict[str, LowRank]]:
        factors: list[dict[str, LowRank]] = [{} for _ in outputs[0]]
        for modules, all_a, all_b in zip(self.groups, outputs[::2], outputs[1::2], strict=True):
            for updates, layers_a, layers_b in zip(factors, all_a, all_b, strict=True):
                for module, a, b in zip(modules, layers_a, layers_b, strict=True):
                    updates[module] = LowRank(
                        a.view(self.shapes[module][0]),
                        b.view(self.shapes[module][1]),
                        self.scales[module],
                    )
        return factors


def _with_layers(states: States, layers: Sequence[float]) -> Float[Tensor, "passage layer input"]:
    numbers = states.new_tensor(layers).expand(len(states), -1)[..., None]
    return torch.cat([states[:, None].expand(-1, len(layers), -1), numbers], dim=2)


class Published(FactorNetwork):
    """For each projection, layer and factor: two bias-free layers over the state and the layer's index."""

    start_deviation = 1e-7
    # The layer's index.
    extra_inputs = 1

    def __init__(
        self, targets: Mapping[str, Target], width: int, hidden: int = HIDDEN_WIDTH
    ) -> None:
        super().__init__(targets, width)
        self.first = nn.ParameterList(
            self.start_deviation * torch.randn(len(modules), hidden, width + self.extra_inputs)
            for modules, _ in self.sizes
        )
        self.second = nn.ParameterList(
            Published.start_deviation * torch.randn(len(modules), values, hidden)
            for modules, values in self.sizes
        )

    def inputs(
        self, states: States, modules: Sequence[str]
    ) -> Float[Tensor, "passage layer input"]:
        return _with_layers(states, [layer_and_projection(module)[0] for module in modules])

    def forward(self, states: States) -> Outputs:
        outputs = []
        for (modules, _), first, second in zip(self.sizes, self.first, self.second, strict=True):
            hidden = (first @ self.inputs(states, modules).permute(1, 2, 0)).relu()
            outputs.append((second @ hidden).permute(2, 0, 1))
        return outputs


class Centred(Published):
    """Upstream's networks between standardised states and standardised factors.

    Passages' states share most of their length, and a bank's factors most of theirs. Upstream's form
    spends its hidden units on these common parts. Here it starts at the mean adapter, and learns
    only how a passage's departs from it.
    """

    start_deviation = 0.1
    # Each network has only one layer's index to see, so it would only be a bias.
    extra_inputs = 0
    state_mean: Tensor
    state_spread: Tensor

    def __init__(self, targets: Mapping[str, Target], width: int) -> None:
        super().__init__(targets, width)
        self.register_buffer("state_mean", torch.zeros(width))
        self.register_buffer("state_spread", torch.ones(width))
        for number, (modules, values) in enumerate(self.sizes):
            self.register_buffer(f"mean_{number}", torch.zeros(len(modules), values))
            self.register_buffer(f"spread_{number}", torch.ones(len(modules), 1))

    @torch.no_grad()
    def standardise_by(self, states: States, factors: Iterable[Outputs]) -> None:
        """`factors` gives one passage's at a time, as a bank need not fit in memory."""
        self.state_mean.copy_(states.mean(dim=0))
        spread = states.std(dim=0, correction=0) * states.shape[1] ** 0.5
        self.state_spread.copy_(torch.where(spread > 0, spread, torch.inf))
        means, spreads = zip(*map(self._moments, range(len(self.sizes))), strict=True)
        for moment in (*means, *spreads):
            moment.zero_()
        # Welford's update, which keeps its precision where factors hardly differ.
        for count, outputs in enumerate(factors, 1):
            for mean, squares, (values,) in zip(means, spreads, outputs, strict=True):
                step = values.to(mean) - mean
                mean += step / count
                squares += step.square().mean(dim=1, keepdim=True) * (count - 1) / count
        for squares in spreads:
            squares.div_(len(states)).sqrt_()

    def inputs(
        self, states: States, modules: Sequence[str]
    ) -> Float[Tensor, "passage layer input"]:
        return ((states - self.state_mean) / self.state_spread)[:, None].expand(
            -1, len(modules), -1
        )

    def forward(self, states: States) -> Outputs:
        moments = map(self._moments, range(len(self.sizes)))
        pairs = zip(super().forward(states), moments, strict=True)
        return [mean + spread * departure for departure, (mean, spread) in pairs]

    def _moments(self, number: int) -> tuple[Tensor, Tensor]:
        return self.get_buffer(f"mean_{number}"), self.get_buffer(f"spread_{number}")


class SharedOverLayers(FactorNetwork):
    """That of release 0.1.0: one network for all layers, which cannot fit a bank."""

    def __init__(self, targets: Mapping[str, Target], width: int) -> None:
        super().__init__(targets, width)
        self.depth = 1 + max(layer_and_projection(module)[0] for module in targets)
        self.heads = nn.ModuleList(
            nn.Sequential(
                nn.Linear(width + 1, HIDDEN_WIDTH, bias=False),
                nn.ReLU(),
                nn.Linear(HIDDEN_WIDTH, values, bias=False),
            )
            for _, values in self.sizes
        )
        for name, weight in self.heads.named_parameters():
            (nn.init.zeros_ if name.endswith("2.weight") else nn.init.normal_)(weight)

    def read(self, states: States) -> States:
        return nn.functional.normalize(states, dim=1)

    def forward(self, states: States) -> Outputs:
        return [
            head(
                _with_layers(states, [layer_and_projection(one)[0] / self.depth for one in modules])
            )
            for head, (modules, _) in zip(self.heads, self.sizes, strict=True)
        ]

    def error(self, made: Outputs, wanted: Outputs) -> Tensor:
        """One mean over all factors."""
        errors = [(ours - theirs).square() for ours, theirs in zip(made, wanted, strict=True)]
        return torch.stack([error.sum() for error in errors]).sum() / sum(map(torch.numel, errors))


FORMS: dict[str, type[FactorNetwork]] = {
    "workbench": Centred,
    "published": Published,
    "0.1.0": SharedOverLayers,
}
