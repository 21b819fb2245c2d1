"""The one explorer: it keeps a scene's settings, and publishes each view to the browser."""

import traceback
import uuid
from collections.abc import Callable, Iterable
from typing import Any

import pandas as pd
import plotly.graph_objects as go
from IPython.display import display

from workbench.core.errors import WorkbenchError, first_line
from workbench.core.progress import note
from workbench.viz.explore import controls
from workbench.viz.explore.adjustments import Adjustments
from workbench.viz.explore.bridge import RELOAD_GUARD, Bridge, Gesture
from workbench.viz.explore.markup import Markup, tag
from workbench.viz.explore.scene import SELECTION, Scene, Settings, View, check_obeyed
from workbench.viz.explore.static import hiding_style, static_html
from workbench.viz.figures.style import with_source

_REMEMBERED = 8
_MOST_PRINTED_ROWS = 60


class Explorer:
    """Linked views of one result, for JupyterLab. `wb.explore` makes it.

    It shows itself as the last line of a cell, or through `display`. Its properties always hold what
    is on screen, so a later cell can read what you clicked or lassoed.

    Args:
        scene: What is shown, which `wb.explore` chooses to suit the result.
        settings: The controls' first values.

    Example:
        >>> explorer = wb.explore(audit, color="answer")
        >>> explorer.selection
        []
    """

    def __init__(self, scene: Scene, settings: Settings) -> None:
        self._scene = scene
        self._settings: dict[str, Any] = {}
        # While the kernel works, the user may click on a figure that is about to be replaced.
        self._recent: dict[int, View] = {}
        self._revision = 0
        self._adjustments = Adjustments()
        self._static_class = f"wb-static-{uuid.uuid4().hex}"
        # An explorer that is never displayed sends nothing to the browser.
        self._bridge: Bridge | None = None
        self.update(**settings)

    @property
    def figure(self) -> go.Figure:
        """The current view as a plain Plotly figure, for `wb.export`.

        It keeps your zoom, and the series that you hid stay hidden. It has no marks of what you
        opened, lassoed or searched for: every point has its own colour.

        Returns:
            A new figure, which needs no kernel.

        Example:
            >>> wb.export(wb.explore(audit).figure, "map.pdf").name
            'map.pdf'
        """
        view = self._view
        settings = view.settings
        if self.selection:
            settings[SELECTION] = self.selection
        return with_source(self._adjusted(marked=False), view.source, explorer=settings)

    @property
    def table(self) -> pd.DataFrame:
        """The numbers of the current view.

        Returns:
            A new table. For tokens it has the slice's geometry and paired effects, for a cache the
            selected rows, and otherwise a row for each bar or cell.

        Example:
            >>> "cosine" in wb.explore(audit).table
            True
        """
        return self._view.table.copy()

    @property
    def selection(self) -> list[str]:
        """The points in the lasso, on a map of tokens or of a cache.

        Returns:
            Their ids. The list is empty if there is no lasso.

        Example:
            >>> wb.explore(wb.geometry(np.eye(5)), selection=[1, 3]).selection
            ['1', '3']
        """
        return list(self._settings.get(SELECTION) or ())

    def select(self, ids: Iterable[str | int] | None) -> pd.DataFrame:
        """Do what a lasso around these points does, on a map of tokens or of a cache.

        Args:
            ids: The examples' ids, or row numbers for bare vectors. None selects all again.

        Returns:
            The new `table`.

        Example:
            >>> table = wb.explore(audit).select(audit.examples.ids[:4])
            >>> int(table["examples"][0])
            4
        """
        if self._view.on_lasso is None:
            raise WorkbenchError(
                "Only a map of tokens or of a cache has a selection. Use update() here."
            )
        self.update(**{SELECTION: ids})
        return self.table

    def update(self, **settings: Any) -> None:
        """Set controls from code. If a setting is refused, nothing changes.

        Args:
            **settings: New values, by the names that `wb.explore` takes for this kind of result.

        Example:
            >>> explorer = wb.explore(audit)
            >>> explorer.update(color="nll", example=audit.examples.ids[0])
        """
        self._change(settings, note)
        self._publish()

    def _adjusted(self, *, marked: bool) -> go.Figure:
        return self._view.completed(self._adjustments.applied(self._view.drawing), marked=marked)

    @property
    def _view(self) -> View:
        return self._recent[self._revision]

    def _change(self, changes: Settings, announce: Callable[[str], None]) -> None:
        """Nothing changes unless the whole view could be worked out."""
        changes = self._scene.checked(changes, self._settings)
        settings = {**self._settings, **changes}
        if message := self._scene.long_wait(settings):
            announce(message)
        view = self._scene.draw(settings)
        check_obeyed(changes, view.controls)
        if self._recent:
            self._adjustments = self._adjustments.carried_over(self._view.drawing, view.drawing)
        self._settings = settings | {name: control.value for name, control in view.controls.items()}
        self._recent[self._revision + 1] = view
        self._revision += 1
        self._recent.pop(self._revision - _REMEMBERED, None)

    def _publish(self, *, error: str = "", busy: str = "") -> None:
        """One message holds the whole view, so its parts cannot be from different moments."""
        if self._bridge is None:
            return
        view = self._view
        state = {
            "revision": self._revision,
            "heading": view.heading + hiding_style(self._static_class),
            "controls": controls.for_browser(view.controls),
            "figure": self._adjustments.for_browser(view.drawing),
            "points": view.points and view.points.for_browser(),
            "details": view.details,
            "error": error,
            "busy": busy,
        }
        self._bridge.publish(state, view.points.bulk if view.points else {}, finished=not busy)

    def _respond(self, gestures: list[Gesture]) -> None:
        """Jupyter would send a callback's exception to a log that nobody has open."""
        failure = ""
        for gesture in gestures:
            try:
                self._obey(gesture)
            except (Exception, KeyboardInterrupt) as error:
                failure = _error_html(error)
        self._publish(error=failure)

    def _obey(self, gesture: Gesture) -> None:
        if gesture["kind"] == "adjust":
            made = Adjustments(gesture["ranges"], gesture["hidden"])
            self._adjustments = made.carried_over(self._seen(gesture).drawing, self._view.drawing)
        else:
            self._change(self._meaning(gesture), lambda message: self._publish(busy=message))

    def _meaning(self, gesture: Gesture) -> Settings:
        if gesture["kind"] == "link":
            return dict(gesture["settings"])
        if gesture["kind"] == "control":
            return {gesture["name"]: gesture["value"]}
        view = self._seen(gesture)
        if gesture["kind"] == "lasso" and view.on_lasso and view.points:
            return view.on_lasso(view.points.unpacked_rows(gesture["rows"]))
        if gesture["kind"] == "point" and view.on_point:
            return view.on_point(gesture["row"])
        if gesture["kind"] == "click" and view.on_click:
            return view.on_click(gesture["trace"], gesture["point"])
        return {}

    def _seen(self, gesture: Gesture) -> View:
        if gesture["revision"] not in self._recent:
            raise WorkbenchError("The figure was redrawn under the mouse. Try again.")
        return self._recent[gesture["revision"]]

    def _connect(self) -> Bridge:
        if self._bridge is None or self._bridge.box.comm is None:
            self._bridge = Bridge(self._respond)
            self._publish()
        return self._bridge

    def _ipython_display_(self) -> None:
        display(RELOAD_GUARD, raw=True)
        # JupyterLab shows an error for a widget whose kernel is gone, and does not turn to the
        # other forms in its bundle. So the static form is a further output, which hides that error.
        # Written out, as ipywidgets 7, which Colab has, offers no way to get a widget's bundle.
        view = {"version_major": 2, "version_minor": 0, "model_id": self._connect().box.model_id}
        bundle = {"application/vnd.jupyter.widget-view+json": view, "text/plain": repr(self)}
        display(bundle, raw=True)
        static = static_html(self._view, self._adjusted(marked=True), self._static_class)
        display(
            {"text/html": static, "text/plain": self.table.to_string(max_rows=_MOST_PRINTED_ROWS)},
            raw=True,
        )

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in self._view.settings.items())
        return f"Explorer({', '.join(shown)})"


def _error_html(error: BaseException) -> Markup:
    parts: list[object] = [tag("strong", "That failed, so the view is as it was. ")]
    if isinstance(error, WorkbenchError):
        parts.append(error)
    else:
        trace = tag("pre", "".join(traceback.format_exception(error)))
        parts.append(f"{type(error).__name__}: {first_line(error)}")
        parts.append(tag("details", tag("summary", "Traceback"), trace))
    return tag("div", *parts, class_="wb-error", role="alert")
