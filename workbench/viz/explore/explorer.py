"""The one explorer: it keeps a scene's settings, and its widgets in step with them."""

import traceback
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import ipywidgets as widgets
import numpy as np
import pandas as pd
import plotly.graph_objects as go
from IPython.display import display

from workbench.errors import WorkbenchError, first_line, unknown_name
from workbench.progress import note
from workbench.viz.explore.canvas import Canvas
from workbench.viz.explore.controls import Toolbar
from workbench.viz.explore.markup import Markup, join, tag
from workbench.viz.explore.panel import Panel
from workbench.viz.explore.scene import SELECTION, Choice, Scene, Settings, View
from workbench.viz.explore.static import static_html
from workbench.viz.style import with_source

_REMEMBERED = 8


class Explorer:
    """Made by `wb.explore`. It shows itself as the last line of a cell, or through `display`."""

    def __init__(self, scene: Scene, settings: Settings) -> None:
        self._scene = scene
        self._settings: dict[str, Any] = {}
        # While the kernel works, the user may click on a figure that is about to be replaced.
        self._recent: dict[int, View] = {}
        self._revision = 0
        self._static_class = f"wb-static-{uuid.uuid4().hex}"
        self._heading, self._details = Panel(), Panel()
        self._status = Panel().add_class("wb-status")
        self._details.on_msg(lambda _, changes, buffers: self._respond(lambda: changes))
        self._toolbar = Toolbar(lambda changes: self._respond(lambda: changes))
        self._canvas = Canvas(lambda gesture: self._respond(lambda: self._meaning(gesture)))
        body = widgets.Box([self._canvas.box, self._details]).add_class("wb-body")
        parts = [self._heading, self._toolbar.box, self._status, body]
        self._box = widgets.VBox(parts).add_class("wb-explorer")
        self.update(**settings)

    @property
    def figure(self) -> go.Figure:
        """The current view as a plain Plotly figure, which needs no kernel."""
        view = self._view
        settings = {name: control.value for name, control in view.controls.items()}
        if self.selection:
            settings[SELECTION] = self.selection
        return with_source(self._canvas.with_zoom(view.figure), view.source, explorer=settings)

    @property
    def table(self) -> pd.DataFrame:
        """The numbers of the current view. For tokens, the slice's geometry and paired effects."""
        return self._view.table.copy()

    @property
    def selection(self) -> list[str]:
        """The ids of the tokens in the lasso. It is empty if there is none."""
        return list(self._settings.get(SELECTION) or ())

    def select(self, ids: Iterable[str | int] | None) -> pd.DataFrame:
        """Do what a lasso around these tokens does, and return `table`. None selects all again."""
        if self._view.on_lasso is None:
            raise WorkbenchError("Only a token explorer has a selection. Use update() here.")
        chosen = None if ids is None else [ids] if np.isscalar(ids) else ids
        self.update(**{SELECTION: chosen})
        return self.table

    def update(self, **settings: Any) -> None:
        """Set controls from code, by the names that `wb.explore` takes."""
        self._change(settings, note)

    def _change(self, changes: Settings, announce: Callable[[str], None]) -> None:
        """Nothing changes unless the whole view could be worked out."""
        settings = {**self._settings, **changes}
        if (ids := settings.get(SELECTION)) is not None:
            settings[SELECTION] = tuple(dict.fromkeys(map(str, ids)))
        if message := self._scene.long_wait(settings):
            announce(message)
        view = self._scene.draw(settings)
        _check_obeyed(changes, view)
        self._show(view)
        self._settings = settings | {name: own.value for name, own in view.controls.items()}
        self._view = view
        self._status.html = ""

    def _show(self, view: View) -> None:
        self._revision += 1
        self._recent[self._revision] = view
        self._recent.pop(self._revision - _REMEMBERED, None)
        self._canvas.show(view.figure, self._revision)
        self._toolbar.show(view.controls)
        # While the widget is alive it hides its static form.
        own = f".{self._static_class}"
        hiding = Markup(f"{own}, .jp-OutputArea-child:has({own}) {{display: none !important}}")
        self._heading.html = join([Markup(view.heading), tag("style", hiding)])
        self._details.html = view.details

    def _respond(self, changes: Callable[[], Settings]) -> None:
        """Jupyter would send a callback's exception to a log that nobody has open."""
        try:
            self._say_busy("Working…")
            self._change(changes(), self._say_busy)
        except (Exception, KeyboardInterrupt) as error:
            self._status.html = _error_html(error)
            self._show(self._view)

    def _say_busy(self, message: str) -> None:
        self._status.html = tag("div", message, class_="wb-busy")

    def _meaning(self, gesture: Mapping[str, Any]) -> Settings:
        """Points are numbered within their trace, in the figure that the user saw."""
        if (view := self._recent.get(gesture["revision"])) is None:
            raise WorkbenchError("The figure was redrawn under the mouse. Try again.")
        points = {int(trace): own for trace, own in gesture["points"].items()}
        if gesture["kind"] == "lasso":
            return view.on_lasso(points) if view.on_lasso else {}
        ((trace, (point,)),) = points.items()
        return view.on_click(trace, point) if view.on_click else {}

    def _ipython_display_(self) -> None:
        # Two outputs, since JupyterLab shows an error for a widget whose kernel is gone, and does
        # not turn to the other forms in its bundle.
        display(self._box._repr_mimebundle_() | {"text/plain": repr(self)}, raw=True)
        static = static_html(self._view, self.figure, self._static_class)
        display({"text/html": static, "text/plain": self.table.to_string()}, raw=True)

    def __repr__(self) -> str:
        shown = (f"{name}={own.value!r}" for name, own in self._view.controls.items())
        return f"Explorer({', '.join(shown)})"


def _check_obeyed(changes: Settings, view: View) -> None:
    """A scene falls back on its defaults, which must not hide a misspelling."""
    for name, value in changes.items():
        if name == SELECTION and view.on_lasso:
            continue
        if name not in view.controls:
            raise unknown_name("setting", name, view.controls)
        control = view.controls[name]
        if isinstance(control, Choice) and control.value != value:
            raise unknown_name(name, value, map(str, control.options))


def _error_html(error: BaseException) -> Markup:
    parts: list[object] = [tag("strong", "That failed, so the view is as it was. ")]
    if isinstance(error, WorkbenchError):
        parts.append(error)
    else:
        trace = tag("pre", "".join(traceback.format_exception(error)))
        parts.append(f"{type(error).__name__}: {first_line(error)}")
        parts.append(tag("details", tag("summary", "Traceback"), trace))
    return tag("div", *parts, class_="wb-error", role="alert")
