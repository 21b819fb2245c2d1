"""The `workbench` command. Each command imports what it needs only when it runs."""

import sys
import warnings
from typing import Any

import typer

from workbench.cli.audit import audit
from workbench.cli.compare import compare
from workbench.cli.lab import lab
from workbench.cli.looking import geometry, inspect
from workbench.cli.parametric import parametric
from workbench.errors import WorkbenchError, WorkbenchWarning

app = typer.Typer(
    help="Find out whether graph soft tokens and document adapters carry anything into a language model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (audit, parametric, compare, inspect, geometry, lab):
    app.command()(command)


def main(arguments: list[str] | None = None) -> int:
    """A user's mistake ends in one line on stderr and exit status 2."""
    arguments = sys.argv[1:] if arguments is None else arguments
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            return int(
                app(arguments or ["--help"], prog_name="workbench", standalone_mode=False) or 0
            )
        except WorkbenchError as error:
            return _fail(str(error))
        except RuntimeError as error:
            if type(error).__name__ != "OutOfMemoryError":  # By name, so as not to import torch.
                raise
            return _fail(
                "The GPU ran out of memory. Run the same command with a lower --token-budget, such as 2048."
            )
        except typer.TyperException as error:
            return _fail(f"{error.format_message()} See workbench --help.")


def _fail(message: str) -> int:
    print("Error: " + " ".join(message.splitlines()), file=sys.stderr)
    return 2


def _show_warning(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    name = "Warning" if issubclass(category, WorkbenchWarning) else category.__name__
    print(f"{name}: {message}", file=sys.stderr)
