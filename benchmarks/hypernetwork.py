"""Can the hypernetwork learn adapters that depend on the passage? For docs/results.md.

    python -m benchmarks.hypernetwork OUT

It is trained on a planted bank, whose truth is known, and on the demo's trained bank, which is kept in OUT.
"""

import re
import sys
from pathlib import Path
from typing import Any

import torch

import workbench as wb
from workbench.data.demo.wording import ATTRIBUTES, FRIEND
from workbench.lm.factors import LowRank
from workbench.lm.internals import adapter_holding, lora_layout
from workbench.parametric.bank import Bank
from workbench.parametric.hypernetwork import error_of_the_mean

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PLANTED_PASSAGES = 640
# As large as B is after training.
B_DEVIATION = 0.005
# Each module has its own networks, so one layer shows as much as all, in a thirtieth of the time.
LAYER = ".15."
_PUBLISHED = {"form": "published", "learning_rate": 1e-5, "warmup_steps": 3000, "steps": 0}
OURS: dict[str, dict[str, Any]] = {"workbench": {}, "0.1.0": {"form": "0.1.0"}}
PUBLISHED = {f"published, batch {size}": {**_PUBLISHED, "batch_size": size} for size in (1, 16)}


def last_relation(passage: wb.Passage) -> int:
    """Which kind of fact the passage ends on."""
    sentence = passage.text.split(". ")[-1]
    return next(
        number
        for number, relation in enumerate((*ATTRIBUTES, FRIEND))
        for statement in relation.statements
        if re.fullmatch(statement.format(s=r"\w+", v=r"\w+"), sentence)
    )


def planted_bank(lm: Any, passages: list[wb.Passage]) -> Bank:
    """All adapters share A. B is one of five random ones that sum to zero, by the passage's last fact."""
    layout = lora_layout(lm, "ffn", 2, 32)
    generator, kinds = torch.Generator().manual_seed(0), len(ATTRIBUTES) + 1
    factors: list[dict[str, LowRank]] = [{} for _ in range(kinds)]
    for module, start in layout.factors(layout.initial(0)).items():
        if LAYER in module:
            drawn = B_DEVIATION * torch.randn(kinds, *start.b.shape, generator=generator)
            for updates, b in zip(factors, drawn - drawn.mean(dim=0), strict=True):
                updates[module] = start._replace(b=b)
    adapters = (adapter_holding(one.id, one.id, factors[last_relation(one)]) for one in passages)
    return Bank(adapters, passages)


def one_layer_of(bank: Bank) -> Bank:
    def part(key: str) -> dict[str, LowRank]:
        return {module: update for module, update in bank[key].factors().items() if LAYER in module}

    return Bank([adapter_holding(key, key, part(key)) for key in bank], bank.passages.values())


def mean_cosine(bank: Bank) -> str:
    updates = (update for adapter in bank.values() for update in adapter.factors().values())
    if not all(update.a.any() and update.b.any() for update in updates):
        return "undefined, as some updates are zero"
    return f"{wb.adapter_similarity(bank, text_encoder=None).table['mean'][0]:.4f}"


def report(name: str, lm: Any, bank: Bank, one_in: int, forms: dict[str, dict[str, Any]]) -> None:
    """Every so-manieth article is held out."""
    passages = list(bank.passages.values())
    held_out = sorted({passage.title for passage in passages})[::one_in]
    known = [passage for passage in passages if passage.title not in held_out]
    unseen = [passage for passage in passages if passage.title in held_out]
    print(f"{name}: {len(known)} passages to train on, {len(unseen)} held out")
    print(f"  the mean adapter: error {error_of_the_mean(bank, known, unseen):.3f}")
    print(
        f"  the bank itself: cosine {mean_cosine(Bank([bank[one.id] for one in unseen], unseen))}"
    )
    for form, options in forms.items():
        network = wb.adapters.train_hypernetwork(lm, bank, passages=known, **options)
        error, cosine = network.relative_error(bank, unseen), mean_cosine(network.adapters(unseen))
        print(f"  {form}: error {error:.3f}, cosine {cosine}", flush=True)


def main(out: str) -> None:
    torch.set_num_threads(1)
    lm, demo = wb.load_model(MODEL), wb.load_data("demo")
    report(
        "planted",
        lm,
        planted_bank(lm, list(demo.passages[:PLANTED_PASSAGES])),
        4,
        {"workbench": {}} | PUBLISHED,
    )
    bank = wb.parameterize(lm, demo.sample_groups(32), out=Path(out) / "demo-bank")
    report("demo", lm, bank, 2, OURS)
    report("demo, one layer", lm, one_layer_of(bank), 2, PUBLISHED)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
