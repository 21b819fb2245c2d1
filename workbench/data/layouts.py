"""Every layout that `load_data` knows. A new one is a reader and a line in `LAYOUTS`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from workbench.data import graph_layouts as graphs
from workbench.data.own_table import read_own_row
from workbench.data.records import Example
from workbench.data.rows import Row, Source


@dataclass(frozen=True)
class Layout:
    """`columns` are those that identify it; `a|b` accepts either name.

    `finish` sees all of a file's examples. `gaps` marks published sets with unanswered rows,
    which are left out with a warning rather than refused.
    """

    name: str
    columns: str
    read: Callable[[Row], Example]
    finish: Callable[[Sequence[Example], Source], list[Example]] | None = None
    gaps: bool = False

    def fits(self, names: Collection[str]) -> bool:
        return all(
            any(name in names for name in choice.split("|")) for choice in self.columns.split()
        )


METAQA = Layout(
    "MetaQA", " ".join(graphs.METAQA_COLUMNS), graphs.read_metaqa, graphs.add_metaqa_types
)

# The first that fits is used. A file that fits none is read as the user's own table.
LAYOUTS = (
    Layout("RoG", "question answer q_entity graph", read_own_row, gaps=True),
    Layout("ExplaGraphs", "arg1|belief arg2|argument label|stance graph", graphs.read_explagraphs),
    METAQA,
)
