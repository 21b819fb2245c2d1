"""`workbench lab`."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from workbench.errors import WorkbenchError


def lab(
    *,
    port: Annotated[int | None, Option(help="The port to serve on.")] = None,
    browser: Annotated[bool, Option(help="Open a browser window.")] = True,
) -> None:
    """Start JupyterLab on the notebooks."""
    folder = Path(__file__).resolve().parents[2] / "notebooks"
    notebooks = sorted(folder.glob("*.ipynb"))
    if not notebooks:
        raise WorkbenchError(
            "The notebooks come with the repository: clone it and run `make lab` there."
        )
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        f"--ServerApp.root_dir={folder}",
        f"--LabApp.default_url=/lab/tree/{notebooks[0].name}",
    ]
    command += [f"--port={port}"] * (port is not None) + ["--no-browser"] * (not browser)
    # Jupyter refuses root, which is who everyone is in a container.
    command += ["--allow-root"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    os.execv(sys.executable, command)
