"""DyP-RAG's hypernetwork: a passage's adapter from its hidden state, with no training per passage."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from workbench.core.display import card_html, format_bytes
from workbench.core.errors import WorkbenchError, preview
from workbench.core.identity import fingerprint, tensor_fingerprint
from workbench.data.records import Passage
from workbench.lm.factors import Factors, LowRank, joined
from workbench.lm.hooks import match_sites
from workbench.lm.logits import final_norm
from workbench.lm.lora import Adapter
from workbench.lm.model import LanguageModel
from workbench.lm.model_identity import KnownBase
from workbench.lm.reading import read_all
from workbench.lm.rows import Row
from workbench.lm.runner import encode_rows
from workbench.parametric.bank import Bank
from workbench.parametric.factor_networks import FORMS, FactorNetwork
from workbench.parametric.merging import update_norm


@torch.no_grad()
def passage_states(
    lm: LanguageModel, passages: Sequence[Passage], max_tokens: int
) -> Float[Tensor, "passage width"]:
    """The final hidden state of each passage's last token."""
    rows = [
        Row(
            id=passage.id,
            question="",
            evidence=passage.text,
            evidence_limit=max_tokens,
            verbatim=True,
        )
        for passage in passages
    ]
    (site,) = match_sites(f"blocks.{lm.n_layers - 1}.hook_resid_post", lm.sites)
    residuals = torch.cat(
        read_all(lm, encode_rows(lm, rows), [site], ["last_prompt"], mean=True)[site, "last_prompt"]
    )
    return final_norm(lm, residuals).float().to(lm.device)


def relative_error(pairs: Iterable[tuple[Factors, Factors]]) -> float:
    """The squared distance of made updates from trained ones, over the trained ones' squared norm."""
    error = norm = 0.0
    for made, trained in pairs:
        for module, theirs in trained.items():
            difference = joined(
                [made[module]._replace(scale=theirs.scale), theirs._replace(scale=-theirs.scale)]
            )
            error += update_norm(difference) ** 2
            norm += update_norm(theirs) ** 2
    return error / norm


def error_of_the_mean(bank: Bank, known: Sequence[Passage], unseen: Iterable[Passage]) -> float:
    """The relative error of answering every unseen passage with the known adapters' mean factors."""
    mean: dict[str, LowRank] = {}
    for passage in known:
        for module, (a, b, scale) in bank[passage.id].factors().items():
            so_far = mean.get(module) or LowRank(0 * a, 0 * b, scale)
            mean[module] = LowRank(so_far.a + a / len(known), so_far.b + b / len(known), scale)
    return relative_error((mean, bank[passage.id].factors()) for passage in unseen)


class Hypernetwork:
    """A network that makes an adapter for a passage that it has never seen, as in DyP-RAG.

    It comes from `train_hypernetwork`, `load_hypernetwork` or `import_dyprag` in `wb.adapters`.

    Attributes:
        lm: The language model that it reads passages with, and makes adapters for.
        history: A DataFrame of its training losses by step. It is empty for an imported network.
        merge_rule: How its adapters for one question are combined, by a rule of
            `wb.adapters.merge`.
        form: Its architecture. "workbench" is ours, "published" is DyP-RAG's, and "0.1.0" is that
            release's.
    """

    def __init__(
        self,
        lm: LanguageModel,
        network: FactorNetwork,
        text_hashes: Iterable[str],
        max_tokens: int,
        merge_rule: str,
    ) -> None:
        self.lm = lm
        self.merge_rule = merge_rule
        self.form = next(name for name, kind in FORMS.items() if type(network) is kind)
        self._network = network
        self._max_tokens = max_tokens
        self.history = pd.DataFrame()
        self._seen = set(text_hashes)

    @property
    def bytes(self) -> int:
        """The size of its weights, in bytes."""
        return sum(weight.nbytes for weight in self._network.state_dict().values())

    def adapters(self, passages: Iterable[Passage]) -> Bank:
        """Make adapters for new passages.

        Args:
            passages: The passages. One that the network was trained on is refused, as it would
                flatter the network.

        Returns:
            A `Bank`, which `wb.adapters.arms` takes as `dynamic`. Its factors are computed when
            they are used.

        Example:
            >>> bank = wb.parameterize(lm, wb.load_data("demo")[:4], steps=2)
            >>> network = wb.adapters.train_hypernetwork(lm, bank, warmup_steps=5, steps=1)
            >>> network.adapters([wb.Passage("emma", "Austen wrote Emma.")]).ids
            ['emma']
        """
        passages = list(passages)
        if seen := [passage.id for passage in passages if fingerprint(passage.text) in self._seen]:
            raise WorkbenchError(
                f"The hypernetwork was trained on {preview(seen)}, and is only judged on other passages."
            )
        if not passages:
            raise WorkbenchError("There are no passages to make adapters for.")
        states = self._states(passages)
        weights = [tensor_fingerprint(self._network.state_dict()), self._network.scales]
        base = KnownBase.of(self.lm)
        return Bank(
            (
                Adapter(
                    passage.id,
                    fingerprint([weights, tensor_fingerprint({"": state})]),
                    partial(self._generate, state),
                    base,
                )
                for passage, state in zip(passages, states, strict=True)
            ),
            passages,
            merge_rule=self.merge_rule,
        )

    def relative_error(self, bank: Bank, passages: Iterable[Passage]) -> float:
        """Measure how near its adapters come to trained ones, on passages that it has not seen.

        This compares updates and not raw factors, which would flatter it, as all adapters start
        from the same A. Its factors are judged at the trained ones' scale, which "average_factors"
        does not apply.

        Args:
            bank: Trained adapters for those passages.
            passages: Passages that the network was not trained on.

        Returns:
            The squared distance between its updates and the trained ones, over the trained ones'
            squared norm. 0 is a perfect match, and 1 is no better than no adapter.
        """
        made = self.adapters(passages)
        return relative_error((made[key].factors(), bank[key].factors()) for key in made)

    def _states(self, passages: Sequence[Passage]) -> Float[Tensor, "passage width"]:
        return self._network.read(passage_states(self.lm, passages, self._max_tokens))

    def _weights(self) -> dict[str, np.ndarray]:
        return {name: value.cpu().numpy() for name, value in self._network.state_dict().items()}

    def _adopt(self, weights: Mapping[str, np.ndarray], history: pd.DataFrame) -> None:
        self._network.load_state_dict(
            {name: torch.tensor(array) for name, array in weights.items()}
        )
        self.history = history

    @torch.no_grad()
    def _generate(self, state: Tensor, modules: Collection[str] | None) -> dict[str, Any]:
        (factors,) = self._network.as_factors(
            [output.cpu() for output in self._network(state[None])]
        )
        return {
            module: update
            for module, update in factors.items()
            if modules is None or module in modules
        }

    def __repr__(self) -> str:
        source = f"trained on {len(self._seen):,} passages" if self._seen else "imported"
        return f"Hypernetwork of {format_bytes(self.bytes)}, {source}"

    def _repr_html_(self) -> str:
        return card_html(repr(self), tables=[self.history.tail()])
