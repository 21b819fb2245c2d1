"""The language model that users get: a backbone that can run rows, take hooks and be a lens."""

import copy
from collections.abc import Iterable
from contextlib import AbstractContextManager
from itertools import chain
from typing import Any

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from workbench.core.errors import WorkbenchError, first_line
from workbench.lm.backbone import Backbone
from workbench.lm.forward import frozen
from workbench.lm.hooks import Hook
from workbench.lm.logits import final_norm, unembed
from workbench.lm.model_identity import model_details, model_provenance
from workbench.lm.peft_models import adapter_state
from workbench.lm.quantised import is_quantised
from workbench.lm.rows import Row
from workbench.lm.runner import run_rows
from workbench.lm.sample import recheck_rounding
from workbench.lm.watching import runs_user_code


class LanguageModel(Backbone):
    """A language model from `wb.load_model`, which answers rows and lets you look inside it.

    Attributes:
        hf_model: The Transformers model. No hook or adapter is left on it between calls.
        tokenizer: Its tokenizer.
        name: The name or folder that it was loaded from.
        token_budget: The most tokens in one batch. Lower it to save memory. It is halved when a GPU
            runs out.
        gradient_checkpointing: Whether training keeps the activations of only one block at a time,
            which is slower and takes less memory.

    Example:
        >>> lm.sites[:2]
        ['soft_token', 'blocks.0.hook_resid_pre']
    """

    def run(self, rows: Iterable[Row], *, max_new_tokens: int = 32) -> pd.DataFrame:
        """Generate a greedy answer for each row, and measure how likely its right answer is.

        Args:
            rows: The `wb.Row` objects. They are batched for you, whatever their tokens and
                adapters.
            max_new_tokens: The longest output. With 0 nothing is generated, which is faster.

        Returns:
            A DataFrame with a line for each row, in order. It has the row's `id`, the `output`, and
            the `nll`, which is minus the log-probability of the whole right answer, in nats (NaN if
            the row has none). `prompt_tokens`, `answer_tokens` and `output_tokens` count tokens,
            and `evidence_cut` and `answer_cut` say whether those texts were shortened.

        Example:
            >>> rows = [wb.Row(question="Where is Oslo?", answer=one) for one in ("Norway", "Peru")]
            >>> lm.run(rows, max_new_tokens=4)[["output", "nll"]]
        """
        return run_rows(self, list(rows), max_new_tokens)

    def hooks(self, fwd_hooks: Iterable[Hook]) -> AbstractContextManager[None]:
        """Read or change activations within a `with` block, as with TransformerLens's hooks.

        A hook gets a whole batch, as [row, column, width] with its padding. To change a part of the
        prompt by its meaning, put a `wb.Edit` on the row instead. In `run`, a change of the last
        column acts at the prompt's end and at each later token, for the output and the NLL alike.

        Args:
            fwd_hooks: Pairs of a site and a function. A site is one of `sites`, and may have
                wildcards. The function is called as `function(activation, hook)`, and returns new
                activations, or None to leave them.

        Returns:
            A context manager, which removes the hooks at the end of the block.

        Example:
            >>> def halve(activation, hook):
            ...     return activation / 2
            >>> with lm.hooks([("blocks.*.hook_mlp_out", halve)]):
            ...     halved = lm.run([wb.Row(question="Where is Oslo?", answer="Norway")])
        """
        return self._points.attached(fwd_hooks)

    def lens(self, residual: Float[Tensor, "... width"]) -> Float[Tensor, "... vocabulary"]:
        """Read a layer's residual stream as a prediction of the next token. This is the logit lens.

        Args:
            residual: A tensor of residual states, whose last axis has the model's width.

        Returns:
            The logits that the model would give if these states came out of its last block. The
            last axis is the vocabulary.

        Example:
            >>> import torch
            >>> site = "blocks.1.hook_resid_post"
            >>> states = torch.tensor(wb.capture(lm, ["The capital of France is"], site)[site])
            >>> lm.tokenizer.decode(lm.lens(states).argmax(dim=-1))
        """
        with frozen(self):
            return unembed(self, final_norm(self, residual))

    def bridge(self) -> Any:
        """Make a TransformerLens model that shares this one's weights, for code that needs one.

        It is checked to give the same logits. Models with PEFT layers or quantised weights are
        refused.

        Returns:
            A `TransformerBridge`.
        """
        from transformer_lens.model_bridge import TransformerBridge

        if adapter_state(self.hf_model) or is_quantised(self.hf_model):
            raise WorkbenchError(
                "lm.bridge() takes neither PEFT layers nor quantised weights, as TransformerLens "
                "reads some weights directly. Load the model in full, and merge any adapter."
            )
        # The bridge rewrites the module tree that it is given, so it gets a copy of the tree.
        weights = {
            id(tensor): tensor
            for tensor in chain(self.hf_model.parameters(), self.hf_model.buffers())
        }
        tree = copy.deepcopy(self.hf_model, weights)
        tokenizer = copy.deepcopy(self.tokenizer)
        if not tokenizer.name_or_path and tokenizer.bos_token:
            # Before 4.5, TransformerLens reloads by name any tokenizer that adds no start token.
            tokenizer.add_bos_token = True
            tokenizer.init_kwargs.update(name_or_path="", add_bos_token=True)
        try:
            bridge = TransformerBridge.boot_transformers(
                self.name, hf_model=tree, tokenizer=tokenizer, device=self.device
            )
        except (ValueError, AttributeError, NotImplementedError) as error:
            raise WorkbenchError(
                f"TransformerLens has no bridge for this {self.hf_model.config.model_type!r} model: "
                f"{first_line(error)} lm.hooks works without one."
            ) from error
        ids = torch.arange(5, 13, device=self.device)[None]
        with torch.no_grad(), frozen(self):
            ours, theirs = bridge.eval()(ids).float(), self.hf_model(ids).logits.float()
        if (ours - theirs).norm() > max(1e-3, 8 * torch.finfo(self.dtype).eps) * theirs.norm():
            raise WorkbenchError(
                f"TransformerLens's bridge does not give the logits of {self.name}. lm.hooks works "
                "without one."
            )
        return bridge

    @torch.no_grad()
    def word_embeddings(self) -> Float[Tensor, "vocabulary width"]:
        """Get the embedding of every token of the vocabulary, to compare soft tokens with.

        Returns:
            A [vocabulary, width] tensor, in float32 on the CPU. It is in the units of a soft token,
            so it includes any factor that the embedding module applies, as Gemma's does.

        Example:
            >>> lm.word_embeddings().norm(dim=1).median()
        """
        table = self.hf_model.get_input_embeddings()
        words = torch.arange(min(len(self.tokenizer), len(table.weight)), device=self.device)
        return table(words).float().cpu()

    def _identity(self) -> dict[str, Any]:
        return model_provenance(self)

    def _described(self) -> dict[str, Any]:
        return {"name": self.name, **model_details(self), "under_hooks": runs_user_code(self)}

    def __repr__(self) -> str:
        return (
            f"LanguageModel({self.name!r}, {self.n_layers} layers of width {self.width}, "
            f"{self._prompter.style} prompt, {self.dtype} on {self.device})"
        )


def check_lm(lm: object) -> None:
    if not isinstance(lm, LanguageModel):
        raise WorkbenchError(f"lm must come from wb.load_model(...), not be a {type(lm).__name__}.")
    recheck_rounding(lm)
