"""The next step that a run's own evidence points to: a comment, and a call to paste.

The calls use the names in the docs: `model` for a token model, and `channel`, `lm`, `bank`, `data`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from textwrap import fill
from typing import Any

import pandas as pd

from workbench.analysis.measures.doubts import Doubt
from workbench.analysis.results.base import Setup
from workbench.analysis.results.edits import BINDING, NO_ADAPTERS, NOT_ASKED, NOT_STORED, Edits
from workbench.tokens.presets import resolve_settings
from workbench.tokens.settings import OWN_MODULE, Settings

_LONGER = 3
# Below this share of followed edits, a token that is used still mostly gives something else.
_MOSTLY = 0.5
# What a change of method leaves as it was.
_OF_ANY_METHOD = (
    *("text_encoder", "lora", "lora_on", "lora_alpha"),
    *("graph_format", "max_graph_tokens", "max_answer_tokens"),
)


def pasteable(why: str, *calls: str) -> str:
    return "\n".join([fill(why, 100, initial_indent="# ", subsequent_indent="# "), *calls])


@dataclass(frozen=True)
class Findings:
    """`weak` is the doubt about the model itself, and `unsure` that about the swap."""

    setup: Setup
    is_audit: bool
    history: pd.DataFrame
    edits: Edits
    used: bool
    used_without_text: bool
    weak: Doubt | None
    unsure: Doubt | None

    @property
    def settings(self) -> Settings | None:
        """None unless the model was trained here."""
        known = {field.name for field in fields(Settings)}
        stored = self.setup["settings"]
        if self.setup["channel"] != "token" or self.history.empty or "max_steps" not in stored:
            return None
        return Settings(**{name: value for name, value in stored.items() if name in known})

    def again(self, **changes: Any) -> str:
        """The call that made this result, with some of its options changed."""
        stored = self.setup["options"]
        given = {name: stored[name] for name in ("limit", "seed") if stored.get(name)}
        given |= {} if stored.get("metric", "auto") == "auto" else {"metric": stored["metric"]}
        data = changes.pop("data", self.setup["channel"] != "token")
        arguments = ["model" if self.is_audit else "channel", *["data"] * data]
        arguments += _keywords({name: one for name, one in (given | changes).items() if one})
        return f"wb.{'audit' if self.is_audit else 'examine'}({', '.join(arguments)})"


def advise(found: Findings) -> str:
    settings, doubt = found.settings, found.weak or found.unsure
    if settings and found.history["kept"].iloc[0] and not settings.teach_attention:
        why = "No step lowered the validation loss, so lower the learning rate."
        return pasteable(why, _training(settings, learning_rate=settings.learning_rate / 4))
    if doubt and doubt.examples:
        return _more_examples(found, doubt.examples)
    if found.setup["channel"] == "token":
        if advice := _about_token(found, settings):
            return advice
    elif found.weak:
        why = "The model does no better than a fixed answer. Read its outputs, and see if they are cut."
        return pasteable(why, found.again(max_new_tokens=64) + ".predictions")
    return _further_tests(found, settings)


def adapter_advice(label: str, doubt: Doubt | None, setup: Setup) -> str:
    """For `wb.audit_parametric`."""
    if doubt and doubt.examples:
        why = f"Load at least {doubt.examples:,} examples as data."
        return pasteable(why, "wb.audit_parametric(lm, data)")
    if label != "document-specific" and not setup.get("augmented", True):
        why = "The adapters saw only the passages, and no questions about them. Let a chat model write some."
        return pasteable(why, "data = wb.adapters.augment(data, lm)")
    if label != "document-specific":
        why = "The adapters are not shown to hold their passages. See whether their loss fell."
        return pasteable(why, "wb.parameterize(lm, data).training")
    return pasteable(
        "See whether the adapters bind each value to its fact. That takes adapters for edited passages.",
        "edited = wb.examine(wb.channels.Text(lm), data).edits.passages",
        "bank = wb.parameterize(lm, [*data.passages, *edited])",
        "wb.examine(wb.channels.Adapters(lm, bank), data)",
    )


def _more_examples(found: Findings, count: int) -> str:
    if found.setup["options"].get("limit") == found.setup["examples"]:
        return pasteable("Use more of the examples.", found.again(limit=count))
    held_out = " that training never saw" * (found.setup["channel"] == "token")
    why = f"Load at least {count:,} examples{held_out} as data."
    return pasteable(why, found.again(data=True, limit=None))


def _about_token(found: Findings, settings: Settings | None) -> str | None:
    edits, method = found.edits, settings and settings.method
    follows = edits._follows is None or (edits._followed and edits._follows >= _MOSTLY)
    if not found.weak and found.used and follows and edits._binds is not False:
        return None
    grounded = method == "grounded"
    if settings and (found.weak or grounded) and _was_still_learning(found.history):
        steps = _LONGER * int(found.history["step"].iloc[-1])
        why = "The validation loss was still falling when training stopped, so train longer."
        return pasteable(why, _training(settings, max_steps=steps))
    on_passages = found.setup["evidence"] == "passages"
    lacks_dropout = settings and settings.text and not settings.text_dropout and not found.used
    if settings and lacks_dropout and (found.used_without_text or method == "passage-token"):
        why = "The text gives the answer, so the token is not needed. Hide the text in most steps."
        return pasteable(why, _training(settings, text_dropout=0.7))
    if settings and (grounded or method == "passage-token"):
        why = "Training has levelled off short of the answers. See whether the text can give them."
        return pasteable(why, "wb.examine(wb.channels.Text(model.lm), model.splits.test)")
    why = (
        "The token tells which values are in the evidence, but not which fact each belongs to."
        if edits._followed and edits._binds is False
        else "The answers follow few changed facts."
        if found.used and not found.weak
        else "Nothing shows that the answers come from the token."
    )
    other = "passage-token" if on_passages else "grounded"
    why += " Compare with a method that is built to be read."
    if settings:
        return pasteable(why, _training(settings, method=other))
    lm = "model.lm" if found.setup["model"] else "lm"
    text = ", text=False" * (on_passages or not found.setup["settings"].get("text", True))
    return pasteable(why, f"ours = wb.train({other!r}, {lm}, model.splits.train{text})")


def _further_tests(found: Findings, settings: Settings | None) -> str:
    """For a run that shows no fault to mend."""
    edits = found.edits
    if NO_ADAPTERS in edits.untested.values():
        return pasteable(
            "To run the edit tests, train the edited passages' adapters as you did the others.",
            f"edited = {found.again()}.edits.passages",
            "channel = wb.channels.Adapters(lm, wb.parameterize(lm, [*data.passages, *edited]))",
        )
    if NOT_STORED in edits.untested.values():
        return pasteable("Audit again, to see whether the answers follow the facts.", found.again())
    undecided = edits._binds is None and BINDING not in edits.untested
    if NOT_ASKED in edits.untested.values() or (
        undecided and found.setup["options"]["interventions"] == "quick"
    ):
        why = "Run the edit tests on all examples, to see whether the answers follow the facts."
        return pasteable(why, found.again(interventions=["edits"]))
    if settings and edits._binds is None:
        why = "This data cannot tell a bound fact from a bag of values. The world of cities can."
        return pasteable(why, _training(settings, data="wb.load_data('demo-cities')"))
    if settings:
        grid = {"method": [settings.method], "seed": [0, 1, 2]}
        given = _keywords({name: one for name, one in _chosen(settings).items() if name != "seed"})
        call = f"wb.study({', '.join(['model.lm, model.splits', f'grid={grid}', *given])})"
        return pasteable("One seed is one draw. See whether the finding holds in three.", call)
    why = "See whether the finding holds with other donors and edits."
    return pasteable(why, found.again(seed=found.setup["options"]["seed"] + 1))


def _was_still_learning(history: pd.DataFrame) -> bool:
    """Whether the last validation was the best, by more than a hundredth."""
    losses = history["validation_loss"].to_numpy()
    return len(losses) > 1 and bool(losses[-1] < 0.99 * losses[:-1].min())


def _chosen(settings: Settings) -> dict[str, Any]:
    """The fewest keywords of `wb.train` that give these settings."""

    def under(preset: str) -> dict[str, Any]:
        usual = vars(resolve_settings(settings.method, preset, settings.text, settings.seed, {}))
        chosen = {name: value for name, value in vars(settings).items() if value != usual[name]}
        # Either of these two sets the other, unless both are given.
        if "epochs" in chosen and settings.epochs == settings.max_steps:
            chosen["max_steps"] = settings.max_steps
            del chosen["epochs"]
        elif "epochs" in chosen or "max_steps" in chosen:
            chosen |= {"epochs": settings.epochs, "max_steps": settings.max_steps}
        return chosen if preset == "cpu" else {"preset": preset, **chosen}

    chosen = min(under("cpu"), under("paper"), key=len)
    if settings.seed:
        chosen = {"seed": settings.seed, **chosen}
    return chosen if settings.text else {"text": False, **chosen}


def _training(
    settings: Settings, *, method: str = "", data: str = "model.splits", **changes: Any
) -> str:
    chosen = _chosen(settings)
    if method:
        kept = ("text", "seed", "preset", *_OF_ANY_METHOD)
        chosen = {name: value for name, value in chosen.items() if name in kept}
        if method == "passage-token":
            chosen.pop("graph_format", None)
    if "max_steps" in changes:
        chosen.pop("epochs", None)
    arguments = [repr(method or settings.method), "model.lm", data, *_keywords(chosen | changes)]
    return f"model = wb.train({', '.join(arguments)})"


def _keywords(values: Mapping[str, Any]) -> list[str]:
    """A module of the user's cannot be written out, so it appears as my_encoder, for example."""
    return [
        f"{name}=my_{name}" if str(value).startswith(OWN_MODULE) else f"{name}={value!r}"
        for name, value in values.items()
    ]
