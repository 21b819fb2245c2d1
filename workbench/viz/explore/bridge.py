"""Carry an explorer's state to the browser, and the user's gestures back.

`explorer.js` draws everything from the latest state alone, so a slow start, a reload and a second
view all show the same thing. The carriers are hidden stock widgets, which wait for as long as the
page needs. A widget with a script of its own would need anywidget, which stops passing messages if
the script has not started within 2 s. On a busy page that happens to a script of any size.
"""

import gzip
import json
from base64 import b64encode
from collections.abc import Callable, Mapping
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import numpy as np
from plotly.io.json import to_json_plotly
from plotly.offline import get_plotlyjs

STYLE = Path(__file__).with_name("explorer.css").read_text(encoding="utf-8")
_SCRIPT = "\n".join(
    Path(__file__).with_name(f"{name}.js").read_text(encoding="utf-8")
    for name in ("fitting", "key", "points", "explorer")
)
# A page can define an element only once, and its kernels may run different releases.
_ELEMENT = f"wb-stage-{sha256(_SCRIPT.encode()).hexdigest()[:8]}"
# An output of its own, because it must run before any widget does. The empty text is for readers
# that run no scripts.
RELOAD_GUARD = {
    "application/javascript": Path(__file__).with_name("reload_guard.js").read_text("utf-8"),
    "text/plain": "",
}

Gesture = Mapping[str, Any]


class Bridge:
    """`box` is the widget to display. `on_gestures` gets each gesture once, and must `publish`."""

    def __init__(self, on_gestures: Callable[[list[Gesture]], None]) -> None:
        self._on_gestures = on_gestures
        self._received: set[str] = set()
        self.state = widgets.HTML()
        # A busy kernel gets only a widget's last value, so the value lists all unanswered gestures.
        self.outbox = widgets.Text("[]")
        self.outbox.observe(self._read_outbox, "value")
        script = {"application/javascript": f"{_SCRIPT}\ndefineStage({json.dumps(_ELEMENT)});"}
        starter = widgets.Output(
            outputs=[{"output_type": "display_data", "data": script, "metadata": {}}]
        )
        self._carriers = widgets.Box([self.state, self.outbox, _plotly_carrier(), starter])
        self._carriers.layout.display = "none"
        self._bulk: dict[str, _Bulk] = {}
        stage = widgets.HTML(f'<style>{STYLE}</style><{_ELEMENT} class="wb-stage"></{_ELEMENT}>')
        self.box = widgets.VBox([stage, self._carriers]).add_class("wb-explorer")

    def publish(
        self, state: Mapping[str, Any], bulk: Mapping[str, Any], *, finished: bool = True
    ) -> None:
        """The browser shows that it is waiting until a `finished` state answers its gestures.

        Each part of `bulk` has a carrier of its own. The state names the versions that it needs, and
        the browser draws it only when it has them all.
        """
        for name in bulk:
            if name not in self._bulk:
                self._bulk[name] = _Bulk(name)
                self._carriers.children += (self._bulk[name].carrier,)
        versions = {name: self._bulk[name].send(part) for name, part in bulk.items()}
        answered = [gesture["id"] for gesture in json.loads(self.outbox.value)] if finished else []
        # Plotly's encoder escapes "<", so no text in the state can end the element.
        text = to_json_plotly({**state, "bulk": versions, "answered": answered})
        self.state.value = f'<script type="application/json" class="wb-state">{text}</script>'

    def _read_outbox(self, change: Mapping[str, Any]) -> None:
        gestures = [sent for sent in json.loads(change["new"]) if sent["id"] not in self._received]
        self._received.update(gesture["id"] for gesture in gestures)
        self._on_gestures(gestures)


class _Bulk:
    """A large part of the state, such as a map's texts, that most gestures leave as it is."""

    def __init__(self, name: str) -> None:
        self.name, self.carrier = name, widgets.HTML()
        self._sent: object = None
        self._version = 0

    def send(self, part: object) -> int:
        """Returns the part's version."""
        if part is not self._sent:
            self._sent, self._version = part, self._version + 1
            text = json.dumps(part, default=_packed).replace("<", r"\u003c")
            self.carrier.value = (
                f'<script type="application/json" class="wb-bulk-{self.name}" '
                f'data-version="{self._version}">{text}</script>'
            )
        return self._version


def _packed(array: np.ndarray) -> dict[str, str]:
    kind, dtype = ("Float64Array", "<f8") if array.dtype.kind == "f" else ("Int32Array", "<i4")
    return {"kind": kind, "bytes": b64encode(array.astype(dtype).tobytes()).decode()}


def _plotly_carrier() -> widgets.HTML:
    """One for all explorers, so that the kernel sends Plotly once."""
    if _new_plotly_carrier().comm is None:
        # The user has closed all widgets.
        _new_plotly_carrier.cache_clear()
    return _new_plotly_carrier()


@cache
def _new_plotly_carrier() -> widgets.HTML:
    packed = b64encode(gzip.compress(get_plotlyjs().encode(), compresslevel=4)).decode()
    return widgets.HTML(f'<script type="application/gzip" class="wb-plotly">{packed}</script>')
