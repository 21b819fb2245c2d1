"""The `workbench` command. Each command imports what it needs only when it runs."""

import io
import sys
import warnings
from contextlib import nullcontext, redirect_stdout
from typing import Any

import typer

from workbench.cli.audit import audit
from workbench.cli.compare import compare
from workbench.cli.lab import lab
from workbench.cli.looking import geometry, inspect
from workbench.cli.options import with_option_groups
from workbench.cli.parametric import parametric
from workbench.cli.probe import probe
from workbench.cli.questions import questions
from workbench.cli.study import study
from workbench.core import workers
from workbench.core.errors import AuditWarning, WorkbenchError, WorkbenchWarning

app = typer.Typer(
    help="Find out whether soft tokens and document adapters carry anything into a language model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (audit, study, parametric, questions, probe, compare, inspect, geometry, lab):
    app.command()(with_option_groups(command))


def main(arguments: list[str] | None = None) -> int:
    """A user's mistake ends in one line on stderr and exit status 2.

    In a launch only the main process prints, unless another has an error that it could not pass on.
    """
    arguments = sys.argv[1:] if arguments is None else arguments
    output = nullcontext() if workers.is_main() else redirect_stdout(io.StringIO())
    with warnings.catch_warnings(), output:
        warnings.showwarning = _show_warning
        warnings.simplefilter("ignore", AuditWarning)
        try:
            with workers.together():
                status = app(arguments or ["--help"], prog_name="workbench", standalone_mode=False)
            return int(status or 0)
        except WorkbenchError as error:
            return _fail(error, str(error))
        except RuntimeError as error:
            if type(error).__name__ != "OutOfMemoryError":  # By name, so as not to import torch.
                raise
            return _fail(
                error,
                "The GPU ran out of memory. Try --device-map auto, or a smaller model or preset.",
            )
        except typer.TyperException as error:
            return _fail(error, f"{error.format_message()} See workbench --help.")


def _fail(error: Exception, message: str) -> int:
    if workers.is_main() or not workers.known_to_all(error):
        print("Error: " + " ".join(message.splitlines()), file=sys.stderr)
    return 2


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    name = "Warning" if issubclass(category, WorkbenchWarning) else category.__name__
    if workers.is_main():
        print(f"{name}: {message}", file=sys.stderr)
