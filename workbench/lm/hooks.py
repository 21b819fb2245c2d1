"""TransformerLens hook points on a stock Hugging Face model, attached only while in use."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor, nn
from transformer_lens import HookedRootModule
from transformer_lens.hook_points import HookPoint

from workbench.core.errors import WorkbenchError, unknown_name
from workbench.lm.anatomy import BlockParts

Hook = tuple[str, Callable[..., Tensor | None]]
_NO_STREAM = "its blocks do not hand on one residual stream, each of them once"
_NO_SUM = "the block's output is not its input plus those of one attention and one FFN"
# Why a model may lack each kind of site.
_LACKING = {
    "hook_resid_pre": _NO_STREAM,
    "attn.hook_to_soft_token": "it is captured only under soft tokens, in layers that return their pattern",
    "hook_attn_out": _NO_SUM,
    "mlp.hook_post": "the block has no single FFN, as in a mixture of experts",
    "hook_mlp_out": _NO_SUM,
    "hook_resid_post": _NO_STREAM,
}


class _Tap(NamedTuple):
    """A site is the input of `module`, or its output times `scale`."""

    block: nn.Module
    module: nn.Module
    is_input: bool
    scale: float = 1.0


def match_sites(patterns: str | Iterable[str], known: Sequence[str]) -> list[str]:
    """The known sites that the names or wildcards select, in the model's order."""
    chosen: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        # Every batch names each of its sites in full, which needs no search.
        among = [pattern] if pattern in known else known
        matches = [site for site in among if fnmatchcase(site, pattern)]
        if not matches:
            refuse_lacking_site(pattern, known)
            raise unknown_name("site", pattern, known)
        chosen.update(matches)
    return [site for site in known if site in chosen]


def refuse_lacking_site(pattern: str, known: Sequence[str]) -> None:
    """Say why, if the pattern selects nothing here but would in other architectures."""
    if not isinstance(pattern, str) or any(fnmatchcase(site, pattern) for site in known):
        return
    layers = {layer_of(site) for site in known} - {-1}
    asked = [int(part) for part in pattern.split(".") if part.isdecimal()]
    for kind, cause in _LACKING.items():
        if any(fnmatchcase(f"blocks.{layer}.{kind}", pattern) for layer in layers or asked or [0]):
            raise WorkbenchError(
                f"This model has no site {pattern!r}: {cause if layers else _NO_STREAM}. "
                "lm.sites lists those that it has."
            )


def layer_of(site: str) -> int:
    """The block that a site is in, or -1 for one before the first block."""
    return int(site.split(".")[1]) if site.startswith("blocks.") else -1


class HookPoints(HookedRootModule):
    """A tree of hook points beside the model, so that the model's own keys stay as they are."""

    def __init__(self, blocks: Iterable[nn.Module] = (), parts: Iterable[BlockParts] = ()) -> None:
        super().__init__()
        self._wiring: dict[str, _Tap] = {}
        self._attached: set[str] = set()
        self._edited: set[str] = set()
        self._add_point("soft_token")
        for layer, (block, found) in enumerate(zip(blocks, parts, strict=True)):
            for name, path, is_input, scale in (
                ("hook_resid_pre", "", True, 1.0),
                ("hook_attn_out", found.attention_out or None, False, found.scale),
                ("mlp.hook_post", found.ffn_down or None, True, 1.0),
                ("hook_mlp_out", found.ffn_out or None, False, found.scale),
                ("hook_resid_post", "", False, 1.0),
            ):
                if path is not None:
                    site = f"blocks.{layer}.{name}"
                    self._add_point(site)
                    self._wiring[site] = _Tap(block, block.get_submodule(path), is_input, scale)
        self.setup()
        self.sites = ["soft_token", *self._wiring]

    @property
    def in_use(self) -> bool:
        return any(point.has_hooks() for point in self.hook_dict.values())

    @contextmanager
    def attached(self, hooks: Iterable[Hook], readers: Iterable[Hook] = ()) -> Iterator[None]:
        """`readers` run after `hooks`, and must not change what they see."""
        editing, reading = (
            [(site, hook) for pattern, hook in group for site in match_sites(pattern, self.sites)]
            for group in (hooks, readers)
        )
        with ExitStack() as stack:
            stack.callback(setattr, self, "_edited", self._edited)
            self._edited = self._edited | {site for site, _ in editing}
            for site, _ in editing + reading:
                if site in self._wiring and site not in self._attached:
                    stack.enter_context(_tapped(self._wiring[site], partial(self._through, site)))
                    stack.callback(self._attached.discard, site)
                    self._attached.add(site)
            if editing or reading:
                stack.enter_context(self.hooks(fwd_hooks=editing + reading))
            yield

    def _through(self, site: str, values: Tensor) -> Tensor:
        scale = self._wiring[site].scale
        if site not in self._edited:
            self.hook_dict[site](values if scale == 1 else values * scale)
            return values
        # Each product is a copy. An edit needs one, as the same tensor is often another site's value
        # too, or the skip connection. So does the model: Falcon adds to its FFN's output in place.
        return self.hook_dict[site](values * scale) / scale

    def _add_point(self, site: str) -> None:
        *parents, leaf = site.split(".")
        owner = self
        for name in parents:
            if not hasattr(owner, name):
                owner.add_module(name, nn.Module())
            owner = getattr(owner, name)
        owner.add_module(leaf, HookPoint())


@contextmanager
def _tapped(tap: _Tap, point: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Send the site's values through `point`, as [row, column, width]."""
    rows = 0

    def note_rows(_: nn.Module, args: Any, kwargs: Any) -> None:
        nonlocal rows
        rows = len(args[0] if args else kwargs["hidden_states"])

    def through(values: Tensor) -> Tensor:
        if values.ndim == 2:  # OPT's FFN takes the tokens of all rows in one list.
            return point(values.unflatten(0, (rows, -1))).flatten(0, 1)
        return point(values)

    def on_input(_: nn.Module, args: Any, kwargs: Any) -> Any:
        if args:
            return (through(args[0]), *args[1:]), kwargs
        return args, {**kwargs, "hidden_states": through(kwargs["hidden_states"])}

    def on_output(_: nn.Module, __: Any, output: Any) -> Any:
        if isinstance(output, tuple | list):
            return type(output)([through(output[0]), *output[1:]])
        return through(output)

    with (
        tap.block.register_forward_pre_hook(note_rows, with_kwargs=True),
        tap.module.register_forward_pre_hook(on_input, with_kwargs=True)
        if tap.is_input
        else tap.module.register_forward_hook(on_output),
    ):
        yield
