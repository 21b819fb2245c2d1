"""A widget for HTML that is never typeset as mathematics, and whose links change settings."""

from pathlib import Path

import anywidget
import traitlets

STYLE = Path(__file__).with_name("panel.css").read_text(encoding="utf-8")


class Panel(anywidget.AnyWidget):
    _esm = Path(__file__).with_name("panel.js").read_text(encoding="utf-8")
    _css = STYLE
    html = traitlets.Unicode().tag(sync=True)
