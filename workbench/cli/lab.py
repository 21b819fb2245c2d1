"""`workbench lab`."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from workbench.cli.course import CHECKOUT, copy_course, course_home

_DEFAULT_FOLDER = Path("workbench-course")


def lab(
    folder: Annotated[
        Path | None,
        Argument(
            help=f"Where your copy of the notebooks goes. By default {_DEFAULT_FOLDER}, or in a clone its own."
        ),
    ] = None,
    *,
    port: Annotated[int | None, Option(help="The port to serve on.")] = None,
    browser: Annotated[bool, Option(help="Open a browser window.")] = True,
) -> None:
    """Start JupyterLab on the notebooks."""
    home = course_home()
    if folder is not None or home != CHECKOUT:
        home = copy_course(home, folder or _DEFAULT_FOLDER)
    notebooks = home / "notebooks"
    first = min(path.name for path in (course_home() / "notebooks").glob("[0-9]*.ipynb"))
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        f"--ServerApp.root_dir={notebooks}",
        f"--LabApp.default_url=/lab/tree/{first}",
    ]
    command += [f"--port={port}"] * (port is not None) + ["--no-browser"] * (not browser)
    # Jupyter refuses root, which is who everyone is in a container.
    command += ["--allow-root"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    os.execv(sys.executable, command)
