"""The check at load: find a model's parts, and keep only those that behave as their names say."""

from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from workbench.core.errors import WorkbenchError, first_line
from workbench.lm.anatomy import Head, Paths
from workbench.lm.backbone import Backbone
from workbench.lm.block_parts import adaptable_linears, find_blocks, find_parts, passes_one_stream
from workbench.lm.config_limits import soft_caps, text_config
from workbench.lm.forward import frozen
from workbench.lm.logits import unembed
from workbench.lm.module_calls import Call, is_inside, made_once, outermost, recording_calls
from workbench.lm.run_checks import choose_batching, choose_decoding, shares_prefix
from workbench.lm.site_checks import keep_working_sites
from workbench.lm.trials import Trials, holds
from workbench.lm.trunk import Trunk, eager_attention
from workbench.lm.watching import without_user_hooks


@torch.no_grad()
def inspect_model(lm: Backbone, paths: Paths) -> None:
    """Give `lm` its parts and its ways of batching and decoding, or refuse it."""
    if any(hasattr(module, "backward_pass") for module in lm.hf_model.modules()):
        raise _refusal(lm, "its reversible layers give gradients only in training mode")
    with frozen(lm), without_user_hooks(lm):
        trials, calls, logits = _first_passes(lm)
        start = trials.texts[0][: trials.length // 2]
        if not trials.agree(trials.model_logits(start), trials.logits[0][: len(start)]):
            raise _refusal(lm, "it is not causal, as later tokens change earlier predictions")
        blocks = _blocks_path(lm, calls, paths)
        _find_trunk_and_head(lm, trials, calls, logits, blocks)
        _find_block_parts(lm, trials, calls, blocks, paths)
        keep_working_sites(lm, trials)
        _check_given(lm, paths)
        lm._prompter.batching = choose_batching(lm, trials)
        lm._decoding = choose_decoding(lm, trials)
        lm._shares_prefix = lm._has_fast_path and holds(shares_prefix, lm, trials)
    lm._paths = paths


def _refusal(lm: Backbone, cause: str) -> WorkbenchError:
    return WorkbenchError(
        f"{lm.name} has the architecture {lm.hf_model.config.model_type!r}, which is not "
        f"supported: {cause}."
    )


def _first_passes(lm: Backbone) -> tuple[Trials, list[Call], Tensor]:
    """The model on its own terms: the trials, and one recorded pass with its logits."""
    try:
        trials = Trials(lm)
        ids = torch.tensor(trials.texts, device=lm.device)
        with eager_attention(lm.hf_model):
            calls, logits = _recorded_pass(lm, ids)
        if not logits.isfinite().all():
            # Pythia's attention scores overflow float16, except in the fused kernel.
            calls, logits = _recorded_pass(lm, ids)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise _refusal(lm, f"it does not run on token ids alone ({first_line(error)})") from error
    if logits.shape[:-1] != ids.shape:
        raise _refusal(lm, "it does not give one prediction for each token")
    if not all(values.isfinite().all() for values in trials.logits):
        raise WorkbenchError(
            f"{lm.name} gives NaN or infinite logits in {lm.dtype}. Try dtype='float32'."
        )
    return trials, calls, logits


def _recorded_pass(lm: Backbone, ids: Tensor) -> tuple[list[Call], Tensor]:
    with recording_calls(lm.hf_model) as calls:
        return calls, lm.hf_model(input_ids=ids, use_cache=False).logits.float().cpu()


def _blocks_path(lm: Backbone, calls: Sequence[Call], paths: Paths) -> str:
    if "blocks" not in paths:
        if (found := find_blocks(lm.hf_model, calls)) is None:
            raise _refusal(lm, "no list of blocks was found. Name it with paths={'blocks': ...}")
        return found
    (path,) = paths["blocks"]
    blocks = dict(lm.hf_model.named_modules()).get(path)
    ran = any(is_inside(call.path, path) for call in calls)
    if not isinstance(blocks, nn.ModuleList | nn.Sequential) or not ran:
        raise WorkbenchError(
            f"paths['blocks'] is {path!r}, which is no list of modules that {lm.name} runs. "
            f"The largest is {find_blocks(lm.hf_model, calls)!r}."
        )
    return path


def _find_trunk_and_head(
    lm: Backbone, trials: Trials, calls: Sequence[Call], logits: Tensor, blocks: str
) -> None:
    """The innermost model around the blocks that, with what follows it, gives the model's logits."""
    table = lm.hf_model.get_input_embeddings()
    vectors = table(torch.tensor(trials.texts[:1], device=lm.device)).clone()
    # Vectors of no word: Gemma 4 takes embeddings only by looking up which words they are.
    vectors[:, 1::2] *= -1
    with table.register_forward_hook(lambda *_: vectors.clone()):
        expected = trials.model_logits(trials.texts[0])
    # If two texts give the same logits too, the cause is a coarse dtype, which is dealt with later.
    if expected.equal(trials.logits[0]) and not trials.logits[0].equal(trials.logits[1]):
        raise _refusal(lm, "it ignores its input embeddings, so soft tokens would have no effect")
    cause = "its logits are not those of its head on its final states"
    for place, call in enumerate(calls):
        if not (isinstance(call.module, PreTrainedModel) and is_inside(blocks, call.path)):
            continue
        later = [other for other in calls[place + 1 :] if not is_inside(call.path, other.path)]
        padded = later and later[-1].output is not None and later[-1].output.shape != logits.shape
        head = Head(outermost(later), logits.shape[-1] if padded else None)
        if not holds(_fit_head, lm, head, call.output, logits, trials.eps):
            continue
        cause = "without its head it does not compute what it does as a whole"
        for embeddings, positions in product((True, False), repeat=2):
            lm._trunk = Trunk(lm.hf_model, call.path, embeddings, positions)
            if holds(_takes_soft_tokens, lm, trials, vectors, expected):
                padding = getattr(text_config(lm.hf_model.config), "pad_token_id", None)
                if not embeddings and padding is not None:
                    # What such a model also reads under each of an image's tokens.
                    lm._prompter.placeholder = padding
                return
    raise _refusal(lm, cause)


def _fit_head(lm: Backbone, head: Head, states: Tensor, logits: Tensor, eps: float) -> bool:
    """Find the factor and the cap that are applied outside any module, as in Granite and Gemma."""
    lm._head = head
    bare = unembed(lm, states.to(lm.device)).to(logits)
    factor = float((bare * logits).double().sum() / bare.square().double().sum())
    caps = [*soft_caps(text_config(lm.hf_model.config)), None]
    for scale, cap in [*((1.0, cap) for cap in caps), (factor, None)]:
        ours = bare * scale if cap is None else torch.tanh(bare / cap) * cap
        if (ours - logits).norm() <= max(2 * eps, 1e-5) * logits.norm():
            lm._head = head._replace(scale=scale, cap=cap)
            return True
    return False


def _takes_soft_tokens(lm: Backbone, trials: Trials, vectors: Tensor, expected: Tensor) -> bool:
    batch = trials.batch((trials.length, 0))
    states = lm._trunk(batch.ids, vectors.clone(), batch.mask)
    return trials.agree(unembed(lm, states[0]), expected)


def _find_block_parts(
    lm: Backbone, trials: Trials, calls: Sequence[Call], blocks: str, paths: Paths
) -> None:
    rows = torch.Size([len(trials.texts), trials.length])
    lm._blocks = lm.hf_model.get_submodule(blocks)
    inside = [call for call in calls if is_inside(call.path, blocks)]
    linears = {call.path for call in adaptable_linears(inside, rows)}
    lm._linears = {path: module for path, module in lm.hf_model.named_modules() if path in linears}
    whole = [call for call in made_once(inside) if call.path.rpartition(".")[0] == blocks]
    if [call.module for call in whole] != list(lm._blocks):
        return  # Some block is run twice or not at all, so that "after block 3" has no meaning.
    lm._parts = {
        block.path: find_parts(
            block, [c for c in inside if is_inside(c.path, block.path)], rows, trials.eps, paths
        )
        for block in whole
    }
    if whole[0].input is not None and all(passes_one_stream(block, rows) for block in whole):
        lm._stream_width = whole[0].input.shape[-1]
        last = next(place for place, call in enumerate(calls) if call is whole[-1])
        later = [
            call
            for call in calls[last + 1 :]
            if is_inside(call.path, lm._trunk.path) and not is_inside(whole[-1].path, call.path)
        ]
        lm._final_norm = paths.get("final_norm", outermost(later))


def _check_given(lm: Backbone, paths: Paths) -> None:
    """A part that the user named must have passed its check, in some block at least."""
    for part, given in paths.items():
        found = [getattr(parts, part, None) for parts in lm._parts.values()]
        if part == "blocks" or given in (*found, lm._final_norm) or given[0] in found:
            continue
        cause = {
            "final_norm": "the lens differs from the logits",
            "attention": "no attention pattern comes back",
            "attention_out": "the attention and FFN outputs do not add up to the residual stream",
            "ffn_out": "the attention and FFN outputs do not add up to the residual stream",
        }.get(part, "no block has such a linear layer")
        raise WorkbenchError(
            f"With paths[{part!r}] = {', '.join(given)}, {cause} in {lm.name}. Correct the path, "
            "or leave it out."
        )
