"""Options that several commands share."""

import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, is_dataclass, replace
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from workbench.core import workers
from workbench.core.errors import WorkbenchError
from workbench.core.progress import note

if TYPE_CHECKING:
    from workbench.data.dataset import Dataset
    from workbench.lm.model import LanguageModel
    from workbench.tokens.settings import Settings

Data = Annotated[str, Argument(help="A file, a folder, or a built-in name such as demo.")]
Model = Annotated[str, Option(help="A Hugging Face name or a folder.")]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="ROLE=NAME", help="Your column for a role, such as question=Frage."),
]
Pool = Annotated[Path | None, Option(help="Find passages by BM25 in this file of passages.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Interventions = Annotated[str, Option(help="quick, all, or names separated by commas.")]
Metric = Annotated[str, Option(help="The score behind the verdict, such as hit_at_1.")]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="A training setting, such as epochs=3. Repeatable."),
]
_RETRIEVED_PASSAGES = 3


@dataclass
class GraphOptions:
    """Where a file's graphs come from. These are keywords of `load_data`."""

    kb: Annotated[
        Path | None, Option(help="A triple file, for questions that come without graphs.")
    ] = None
    hops: Annotated[int | None, Option(help="With --kb: how far each graph reaches.")] = None
    max_triples: Annotated[
        int | None, Option(help="With --kb: the size at which a graph is cut.")
    ] = None
    questions: Annotated[
        str | None, Option(help="For a folder that G-Retriever prepared: where its questions are.")
    ] = None
    upstream: Annotated[bool, Option("--upstream", help="Use G-Retriever's wording and split.")] = (
        False
    )


@dataclass
class ExampleOptions:
    """Which examples a soft token is trained and audited on, and with what evidence."""

    limit: Annotated[
        int,
        Option(
            min=0,
            help="Use only this many examples, drawn one by one with the split's seed before the "
            "split into training, validation and test. 0 uses all.",
        ),
    ] = 0
    retrieve: Annotated[
        bool,
        Option(
            "--retrieve",
            help="Cut each graph down to a prize-collecting Steiner tree, or find passages by BM25 "
            "among all of the file's.",
        ),
    ] = False
    pool: Pool = None
    top_k: Annotated[
        int | None,
        Option(
            min=1,
            help="Passages for each question. By default all that it comes with, or "
            f"{_RETRIEVED_PASSAGES} if they are retrieved.",
        ),
    ] = None

    def selector(self, runs: Sequence["Settings"], seed: int) -> Callable[["Dataset"], "Dataset"]:
        """Check the options now, and leave the slow retrieval until the model has loaded."""
        import workbench as wb

        of_graphs, encoders = runs[0].evidence == "graph", {run.text_encoder for run in runs}
        if of_graphs and (self.pool or self.top_k):
            raise WorkbenchError(
                "--pool and --top-k choose passages, so add --method passage-token, or in a study "
                "--set method=passage-token."
            )
        if of_graphs and self.retrieve and len(encoders) > 1:
            raise WorkbenchError(
                "--retrieve would cut other subgraphs with each text_encoder. Keep one, or retrieve "
                "once in Python and pass the result to wb.study."
            )
        searched = wb.load_passages(self.pool) if self.pool else None

        def select(whole: "Dataset") -> "Dataset":
            examples = whole.sample(self.limit, seed=seed) if self.limit else whole
            if self.retrieve and of_graphs:
                # Once, as another GPU's rounding could break a tie the other way.
                examples = workers.on_main(
                    partial(wb.retrieve_subgraphs, examples, text_encoder=runs[0].text_encoder)
                )
            elif self.retrieve or self.pool:
                pool = searched if self.pool else whole.passages
                top_k = self.top_k or _RETRIEVED_PASSAGES
                examples = wb.retrieve_passages(examples, pool=pool, top_k=top_k)
            elif self.top_k:
                examples = examples.map(
                    lambda one: replace(one, passages=one.passages[: self.top_k])
                )
            if retrieval_notes := examples.notes[len(whole.notes) :]:
                note(" ".join(retrieval_notes))
            return examples

        return select


@dataclass
class RunOptions:
    """What every command that trains and audits takes."""

    out: Annotated[
        Path, Option(help="A new folder for the results. The same command resumes in it.")
    ]
    preset: Annotated[str, Option(help="cpu or paper.")] = "cpu"
    overrides: Overrides = None
    max_new_tokens: Annotated[int | None, Option(min=1, help="The longest output.")] = None
    seed: Annotated[int, Option(min=0, help="Fixes every random choice.")] = 0

    def settings(self) -> dict[str, Any]:
        return parse_settings(self.overrides)

    def show(self, audit: object) -> None:
        report = self.out / "report.html"
        print(f"{audit}\n\nReport: {report}" if report.exists() else audit)


@dataclass
class ModelOptions:
    """How the language model is loaded. All but `token_budget` are keywords of `load_model`."""

    token_budget: Annotated[int | None, Option(min=1, help="The most tokens in a batch.")] = None
    device: Annotated[
        str | None, Option(help="Such as cpu or cuda:1. By default a GPU if there is one.")
    ] = None
    device_map: Annotated[str | None, Option(help="auto spreads a large model over all GPUs.")] = (
        None
    )
    gradient_checkpointing: Annotated[
        bool, Option("--gradient-checkpointing", help="Train more slowly, in less memory.")
    ] = False
    dtype: Annotated[
        str | None,
        Option(
            help="float32, bfloat16 or float16. By default bfloat16 on a GPU, if it is exact enough."
        ),
    ] = None
    prompt: Annotated[
        str, Option(help="chat, plain, g-retriever, or auto for the chat template if there is one.")
    ] = "auto"
    revision: Annotated[
        str | None,
        Option(help="A branch, tag or commit of the model on the hub, such as step1000."),
    ] = None

    def load(self, name: str) -> "LanguageModel":
        from workbench.lm.loading import load_model

        keywords = asdict(self)
        del keywords["token_budget"]
        lm = load_model(name, **keywords)
        lm.token_budget = self.token_budget or lm.token_budget
        return lm

    def load_other(self, name: str) -> "LanguageModel":
        """A writer or a judge, on the same device. The revision and the prompt are the main model's."""
        from workbench.lm.loading import load_model

        return load_model(name, device=self.device, dtype=self.dtype, device_map=self.device_map)


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer has no groups of options, so show it a dataclass argument as that class's fields."""
    parameters, groups = [], {}
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(group := parameter.annotation) and isinstance(group, type):
            fields = inspect.signature(group).parameters
            groups[name] = (group, fields)
            parameters += [field.replace(kind=field.KEYWORD_ONLY) for field in fields.values()]
        else:
            parameters.append(parameter)

    @wraps(command)
    def flat(**given: Any) -> None:
        for name, (group, fields) in groups.items():
            given[name] = group(**{field: given.pop(field) for field in fields})
        command(**given)

    flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return flat


def pairs(items: list[str] | None, flag: str) -> dict[str, str]:
    for item in items or ():
        if "=" not in item:
            raise WorkbenchError(f"{flag} takes NAME=VALUE, not {item!r}.")
    return dict(item.split("=", 1) for item in items or ())


def parse_columns(items: list[str] | None) -> dict[str, str | None] | None:
    """`--column id=` leaves a role unused, as None does in Python."""
    return {role: name or None for role, name in pairs(items, "--column").items()} or None


def read_data(source: str, columns: list[str] | None, **options: Any) -> "Dataset":
    from workbench.data.load_data import load_data

    return load_data(source, columns=parse_columns(columns), **options)


def comma_separated(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def parse_interventions(text: str) -> str | list[str]:
    return text if text in ("quick", "all") else comma_separated(text)


def parse_settings(items: list[str] | None, flag: str = "--set") -> dict[str, Any]:
    return {name.replace("-", "_"): parse_value(text) for name, text in pairs(items, flag).items()}


def parse_value(text: str) -> Any:
    try:
        return None if text.lower() == "none" else json.loads(text)
    except ValueError:
        return text
