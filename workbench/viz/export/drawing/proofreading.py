"""Look over a finished page for what a reader would object to."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from workbench.core.errors import preview, warn

# In inches. ACL's text block is 9.7 high, and the other venues' is 9.
_TALLEST = 9


def _shown_texts(page: Figure, renderer: RendererAgg) -> Iterator[Text]:
    yield from page.texts
    for page_legend in page.legends:
        yield from page_legend.get_texts()
    for axes in page.axes:
        yield axes.title
        for text in axes.texts:
            # An annotation whose point is out of range is not drawn, and has no extent.
            if (text.get_tightbbox(renderer) or Bbox.null()).width > 0:
                yield text
        if legend := axes.get_legend():
            yield from legend.get_texts()
        for axis in (axes.xaxis, axes.yaxis):
            if axis.get_visible():
                yield from (axis.label, *axis.get_ticklabels())


def _text_faults(page: Figure, renderer: RendererAgg) -> Iterator[str]:
    boxes = [
        # An annotation's own extent would include its arrow.
        (text, Text.get_window_extent(text, renderer).padded(-0.8 * page.dpi / 72))
        for text in _shown_texts(page, renderer)
        if text.get_text().strip()
    ]
    for text, box in boxes:
        if not (page.bbox.contains(box.x0, box.y0) and page.bbox.contains(box.x1, box.y1)):
            yield f"{text.get_text()!r} is cut off"
    # The boxes of slanted texts overlap when the texts do not.
    upright = [(text, box) for text, box in boxes if text.get_rotation() % 90 == 0]
    corners = np.array([np.sort(box.get_points(), axis=0) for _, box in upright]).reshape(-1, 2, 2)
    starts_before_end = (corners[:, None, 0] <= corners[None, :, 1]).all(axis=2)
    for first, second in np.argwhere(np.triu(starts_before_end & starts_before_end.T, 1)):
        yield f"{upright[first][0].get_text()!r} overlaps {upright[second][0].get_text()!r}"


def _legend_covers_data(axes: Axes, renderer: RendererAgg) -> bool:
    legend = axes.get_legend()
    box = legend and Bbox.intersection(legend.get_window_extent(renderer), axes.bbox)
    if not box:
        return False
    points = [line.get_xydata() for line in axes.lines if line.get_transform() == axes.transData]
    points += [dots.get_offsets() for dots in axes.collections if isinstance(dots, PathCollection)]
    bars = [bar.get_window_extent(renderer) for container in axes.containers for bar in container]
    return any(map(box.overlaps, bars)) or any(
        box.count_contains(axes.transData.transform(np.asarray(xy))) for xy in points
    )


def proofread(page: Figure, renderer: RendererAgg) -> None:
    page.draw_without_rendering()
    faults = list(_text_faults(page, renderer))
    if any(_legend_covers_data(axes, renderer) for axes in page.axes):
        faults.insert(0, "a legend lies over the data")
    if page.get_figheight() > _TALLEST:
        faults.insert(0, f"a height of {page.get_figheight():.1f} inches may not fit on a page")
    if faults:
        warn(
            f"In the exported figure, {preview(faults, 3)}. Change width= or height=, or shorten "
            "or move the text."
        )
