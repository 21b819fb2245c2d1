"""Choose the explorer that suits a result."""

from collections.abc import Iterable, Mapping
from typing import Any

from probes import Sweep
from workbench.analysis.results.base import Result
from workbench.analysis.results.examination import Examination
from workbench.analysis.results.geometry import Geometry
from workbench.core.errors import WorkbenchError, preview
from workbench.data.dataset import as_dataset
from workbench.data.records import Example
from workbench.store.cache import Cache
from workbench.viz.explore.cache_scene import CacheScene
from workbench.viz.explore.explorer import Explorer
from workbench.viz.explore.scene import Scene
from workbench.viz.explore.sweeps import SweepScene
from workbench.viz.explore.tokens import TokenScene
from workbench.viz.kinds import views_of


def explore(result: Any, *, data: Iterable[Example] | None = None, **settings: Any) -> Explorer:
    """Open linked, interactive views of a result in JupyterLab.

    Args:
        result: What to explore. Its kind decides the view, and which settings there are.

            - An audit, an examination, a geometry, or a dict of them by name: a map of the vectors.
              Settings: `method`, `stage`, `projection` ("pca" or "umap"), `example`, `selection`, and
              `color`, which is a field's name, or a value for each token, in order or by id.
            - A trained model: its answers to one example, under an intervention. Settings: `example`,
              `graph` (or `passages`), `text`, `residual`, `candidates`, and `edit`, such as
              `{"node": "red", "to": "blue", "in": "token"}`.
            - A cache: a map of one layer, over a table of the rows in the lasso. Settings: `site` (or
              `kind` and `layer`), `color`, `search`, `selection`, `axis` ("pca", "probe" or
              "direction"), `direction` (a vector or a probe), `curve` (True probes every layer), and
              `sweep` (a finished one, for the curve).
            - A sweep, or a dict of sweeps by target: a heatmap. Settings: `target`, `site`.
            - An adapter similarity (`first`, `second`), a PKS (`example`), or a parametric audit
              (`part`, and the settings of those two).
        data: For a trained model, the examples to use in place of its test split. For a sweep, the
            examples whose questions are shown beside its errors.
        **settings: The controls' first values, by the names above.

    Returns:
        An `Explorer`, which shows itself as the last line of a cell. It has `figure`, `table` and
        `update`, and for a map `select` and `selection`.

    Example:
        >>> explorer = wb.explore(audit, color=[len(example.question) for example in audit.examples])
        >>> explorer.update(stage="encoder_output")
    """
    return Explorer(_scene(result, data), settings)


def _scene(result: Any, data: Iterable[Example] | None) -> Scene:
    if isinstance(result, Cache):
        _refuse(data)
        return CacheScene(result)
    named = {"": result}
    if isinstance(result, Mapping):
        named = {str(name): item for name, item in result.items()}
        if len(named) < len(result):
            raise WorkbenchError(f"The names {preview(map(repr, result))} must differ as text.")
    if named and all(isinstance(item, Sweep) for item in named.values()):
        return SweepScene(named, None if data is None else as_dataset(data))
    if named and all(isinstance(item, Examination | Geometry) for item in named.values()):
        _refuse(data)
        return TokenScene(named)
    if isinstance(result, Mapping):
        kinds = preview(sorted({type(item).__name__ for item in named.values()})) or "nothing"
        raise WorkbenchError(
            f"A dict to explore must hold only audits or only sweeps, but this one holds {kinds}."
        )
    if isinstance(result, Result) and (scene := views_of(result).scene):
        _refuse(data)
        return scene(result)
    # Late, so that a stored result is explored without torch.
    from workbench.tokens.token_model import TokenModel
    from workbench.viz.explore.live import LiveScene

    if isinstance(result, TokenModel):
        return LiveScene(result, result.splits.test if data is None else as_dataset(data))
    raise WorkbenchError(
        f"There is no explorer for a {type(result).__name__}. Pass an audit, a geometry, a trained "
        "model, a cache, a sweep, an adapter similarity or a PKS. For an array, pass wb.geometry(array)."
    )


def _refuse(data: Iterable[Example] | None) -> None:
    if data is not None:
        raise WorkbenchError("data= applies only to a trained model or a sweep. Leave it out.")
