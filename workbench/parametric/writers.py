"""Ask a chat model or a user's function to write, without asking twice."""

import inspect
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from workbench.core import workers
from workbench.core.errors import WorkbenchError
from workbench.core.files import cache_home, caching, is_reachable_cache
from workbench.core.identity import fingerprint, identity_of
from workbench.core.progress import note, progress_bar
from workbench.lm.internals import has_hooks, prompter_of
from workbench.lm.model import LanguageModel
from workbench.lm.resuming import run_in_shards
from workbench.lm.rows import Row
from workbench.store.matching import check_same_inputs

Writer = LanguageModel | Callable[[str], str]
_LONGEST_REPLY = 256


def check_writer(writer: object) -> None:
    if isinstance(writer, LanguageModel):
        if prompter_of(writer).style != "chat":
            raise WorkbenchError(
                f"{writer.name} has no chat template, and cannot follow an instruction to write. "
                "Give a chat model, or a function from a prompt to its reply."
            )
    elif not callable(writer):
        raise WorkbenchError(
            "A writer is a chat model from wb.load_model, or a function from a prompt to its reply, "
            f"not a {type(writer).__name__}."
        )


def writer_name(writer: Writer) -> str:
    if isinstance(writer, LanguageModel):
        return writer.name
    if isinstance(writer, partial):
        return writer_name(writer.func)
    return getattr(writer, "__qualname__", type(writer).__name__)


def writer_identity(writer: Writer) -> Any:
    if not isinstance(writer, LanguageModel):
        # Only the main process calls it.
        return workers.on_main(lambda: [writer_name(writer), fingerprint(_traits(writer))])
    # The sample outputs are floats, which another machine may round differently.
    return {key: value for key, value in identity_of(writer).items() if key != "outputs"}


def _traits(function: Any) -> list[Any]:
    """The names in its code and the texts that it can see, such as a hosted model's name.

    Its other values are left out, as they may be counters or clients that change while it works.
    """
    if isinstance(function, partial):
        return [_traits(function.func), _texts([*function.args, *function.keywords.values()])]
    owner = getattr(function, "__self__", function)
    seen = [*getattr(owner, "__dict__", {}).values()]
    if inspect.isfunction(plain := getattr(function, "__func__", function)):
        outer, code = inspect.getclosurevars(plain), plain.__code__
        seen += [*code.co_names, *code.co_consts, *(plain.__defaults__ or ())]
        seen += [*outer.nonlocals.values(), *outer.globals.values()]
    return _texts(seen)


def _texts(values: Sequence[Any]) -> list[str]:
    return sorted(value for value in values if isinstance(value, str))


def replies(
    writer: Writer, prompts: Sequence[str], reply_start: str = "", log: Path | None = None
) -> list[str]:
    """A reply to each prompt. Those in the file `log` are reused, and new ones are added to it.

    A model's reply begins with `reply_start`, and then loses its last line if that was cut.
    """
    with workers.together():
        name = fingerprint(writer_identity(writer))
        keys = {prompt: fingerprint([name, prompt]) for prompt in prompts}
        check_same_inputs(lambda: {"writer": name, "prompts": fingerprint(list(prompts))})
        known = workers.on_main(lambda: _read_log(log))
        pending = [prompt for prompt, key in keys.items() if key not in known]
        if log and (reused := len(keys) - len(pending)):
            note(f"Reusing {reused:,} replies of {writer_name(writer)} from {log}.")
        if isinstance(writer, LanguageModel):
            written = iter(_ask_model(writer, pending, reply_start))
        else:
            # Lazily, and so in the main process alone: a function may cost money.
            written = _ask_function(writer, pending)
        known |= workers.on_main(lambda: _logged([keys[one] for one in pending], written, log))
    return [known[keys[prompt]] for prompt in prompts]


def _read_log(log: Path | None) -> dict[str, str]:
    known = {}
    for line in log.read_bytes().splitlines() if log and log.exists() else ():
        with suppress(ValueError):  # A line that a kill cut short is asked again.
            key, reply = json.loads(line)
            known[key] = reply
    return known


def _logged(keys: Sequence[str], written: Iterator[str], log: Path | None) -> dict[str, str]:
    new = {}
    for key, reply in zip(keys, written, strict=True):
        new[key] = reply
        if log:
            try:
                with log.open("a") as file:
                    # The line break comes first, to end any line that a kill cut short.
                    file.write("\n" + json.dumps([key, reply]))
            except OSError as error:
                raise WorkbenchError(f"Could not write {log}: {error.strerror}.") from error
    return new


def _ask_model(writer: LanguageModel, prompts: list[str], reply_start: str) -> list[str]:
    if not prompts:
        return []
    folder = cache_home() / "augmentation" / fingerprint(writer_identity(writer))
    limit = min(_LONGEST_REPLY, prompter_of(writer).context // 4)
    with caching():
        written = run_in_shards(
            writer.run,
            [Row(question=prompt, reply_start=reply_start) for prompt in prompts],
            max_new_tokens=limit,
            folder=folder if is_reachable_cache(folder) and not has_hooks(writer) else None,
            description="Writing",
        )
    outputs = (
        output.rpartition("\n")[0] if cut and reply_start else output
        for output, cut in zip(written["output"], written["output_tokens"] >= limit, strict=True)
    )
    return [f"{reply_start} {output}".strip() for output in outputs]


def _ask_function(writer: Callable[[str], str], prompts: list[str]) -> Iterator[str]:
    with progress_bar(len(prompts), "Writing", "passage") as bar:
        for prompt in prompts:
            if not isinstance(reply := writer(prompt), str):
                raise WorkbenchError(
                    f"The writer must return its reply as a string, not a {type(reply).__name__}."
                )
            yield reply
            bar.update()
