"""Notice users' hooks, and which columns of a batch they edit.

A hook on "the last position" steers every step of generation. In a pass with the gold answer
appended, the last column predicts nothing, so there the same hook would have no effect.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from workbench.errors import warn

if TYPE_CHECKING:
    from workbench.lm.model import LanguageModel

# These libraries hook and wrap modules themselves, to record outputs and to move tensors.
_LIBRARIES = ("transformers.", "accelerate.")


def hooked_modules(lm: "LanguageModel") -> list[nn.Module]:
    """Those under `lm.hooks`, or under a PyTorch hook of the user's."""
    return [
        module
        for module in lm.hf_model.modules()
        if any(
            not str(getattr(hook, "__module__", "")).startswith(_LIBRARIES)
            for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
        )
    ]


def runs_user_code(lm: "LanguageModel") -> bool:
    """Whether a hook or a replaced `forward` may change what the weights alone would compute."""
    replaced = any(
        "forward" in vars(module) and not hasattr(module, "_hf_hook")
        for module in lm.hf_model.modules()
    )
    return lm._points.in_use or replaced or bool(hooked_modules(lm))


class Edits:
    """What hooks have changed since `clear`. `at_the_end` is the last column, but not all columns."""

    def __init__(self) -> None:
        self._before: Tensor | None = None
        self.clear()

    def clear(self) -> None:
        self.any = self.at_the_end = False

    def _remember(self, _: nn.Module, *passing: Any) -> None:
        values = _activation(passing[-1])
        self._before = None if values is None else values.detach().clone()

    def _compare(self, _: nn.Module, *passing: Any) -> None:
        before, after, self._before = self._before, _activation(passing[-1]), None
        if before is None or after is None or before.shape != after.shape:
            return
        changed = (before != after).any(dim=2).any(dim=0)
        self.any |= bool(changed.any())
        self.at_the_end |= bool(changed[-1] and not changed.all())


def _activation(passing: Any) -> Tensor | None:
    first = passing[0] if isinstance(passing, tuple) and passing else passing
    return first if isinstance(first, Tensor) and first.ndim == 3 else None


@contextmanager
def watching(lm: "LanguageModel") -> Iterator[Edits]:
    """Compare each hooked module's activations before and after its hooks."""
    edits = Edits()
    with ExitStack() as stack:
        for module in hooked_modules(lm):
            for hooks, register in (
                (module._forward_pre_hooks, module.register_forward_pre_hook),
                (module._forward_hooks, module.register_forward_hook),
            ):
                if hooks:
                    stack.enter_context(register(edits._remember, prepend=True))
                    stack.enter_context(register(edits._compare))
        yield edits


@contextmanager
def warning_of_edits_at_the_end(lm: "LanguageModel") -> Iterator[None]:
    """Around a single pass over prompts and their answers."""
    with watching(lm) as edits:
        yield
    if edits.at_the_end:
        warn(
            "A hook edits the last column, which here is the end of the batch's longest answer and "
            "not the end of the prompt. To edit that, put wb.Edit(site, 'last_prompt', change) on the rows."
        )
