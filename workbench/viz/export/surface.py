"""What the traces of one panel are drawn on, and the colour scales that they share."""

from dataclasses import dataclass, field

import numpy as np
from matplotlib.axes import Axes

from workbench.viz.export.colors import INK, ColorScale, color_scale, color_values, rgba
from workbench.viz.export.panels import Panel
from workbench.viz.export.properties import for_each, get, numbers
from workbench.viz.export.supported import Json, is_list
from workbench.viz.export.typesetting import Typesetter


@dataclass
class Surface:
    """`color_scales` gathers the scales that were used, for their colour bars."""

    axes: Axes
    panel: Panel
    setter: Typesetter
    color_scales: dict[str, ColorScale] = field(default_factory=dict)

    def color_scale(self, trace: Json) -> ColorScale:
        scale = color_scale(trace, self.panel)
        return self.color_scales.setdefault(scale.key, scale)

    def colors(self, trace: Json, default: str, count: int) -> np.ndarray:
        """A colour for each marker or bar."""
        values, color = color_values(trace), get(trace, "marker.color", default)
        if values is not None:
            values = numbers(for_each(values, count))
            colors = np.array(self.color_scale(trace).mappable.to_rgba(values))
            colors[np.isnan(values)] = rgba(INK)
        elif is_list(color):
            colors = np.array([rgba(item or INK) for item in for_each(color, count)])
        else:
            colors = np.tile(rgba(color), (count, 1))
        colors[:, 3] *= opacities(trace, count)
        return colors


def opacities(trace: Json, count: int) -> np.ndarray:
    default = 0.7 if is_list(get(trace, "marker.size")) else 1
    own = numbers(for_each(get(trace, "marker.opacity", default), count))
    return np.nan_to_num(own, nan=1) * trace.get("opacity", 1)
