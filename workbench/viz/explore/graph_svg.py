"""An example's graph as a small SVG, which takes the theme's colours and needs no plotly.js."""

from collections.abc import Callable, Mapping
from functools import lru_cache

import networkx as nx
import numpy as np

from workbench.core.words import contains, words
from workbench.data.records import Graph
from workbench.viz.explore.graph_labels import LINE, Label, free_place, text_width
from workbench.viz.explore.live_edit import Part, Renaming
from workbench.viz.explore.markup import Markup, join, remark, shortened, tag

_WIDTH, _LEAST_HEIGHT, _HEIGHT_PER_NODE = 340, 220, 18
_MARGIN = np.array([48, 22])
_MOST_NODES = 24
# The size of a relation's type, as a share of a node's.
_RELATION_SIZE = 0.875
_MOST_LABELLED_EDGES = 16
_NEXT_LINE = np.array([0, LINE])
# An arrow that has a label leaves the keyboard to it, so that Tab stops once at each relation.
_FOR_THE_MOUSE = ("data_settings", "data_then_focus")

# The attributes that make a part of the drawing clickable.
Button = Callable[[Part], Mapping[str, object]]


def graph_svg(
    graph: Graph,
    question: str,
    answers: tuple[str, ...],
    *,
    edit: Renaming | None = None,
    button: Button | None = None,
) -> Markup:
    """Nodes that the question names are blue, and answers green. An edited part is orange.

    `graph` is without the edit, so that nothing moves when a name changes.
    """
    if not graph.nodes:
        return remark("The graph is empty.")
    edited_nodes: tuple[int, ...] = ()
    if edit is not None:
        kind, place = edit.part
        edited_nodes = (place,) if kind == "node" else graph.edges[place][::2]
    roles, places = _layout(graph, question, answers, ())
    if not places.keys() >= set(edited_nodes):
        roles, places = _layout(graph, question, answers, edited_nodes)

    def group(part: Part, *content: Markup, focusable: bool = True) -> Markup:
        attributes = dict(button(part)) if button else {}
        if attributes and not focusable:
            attributes = {key: value for key, value in attributes.items() if key in _FOR_THE_MOUSE}
        picked = edit is not None and edit.part == part
        return tag("g", *content, class_="wb-picked" if picked else "", **attributes)

    size = _size(len(places))
    # Where each label belongs, and its text. Nodes come first, and so get the best places.
    wanted: dict[Part, tuple[np.ndarray, str]] = {}
    loops = {head for head, _, tail in graph.edges if head == tail}
    for node, (x, y) in places.items():
        below = y > size[1] / 2 and node not in loops
        wanted[Part("node", node)] = np.array([x, y + (17 if below else -9)]), graph.nodes[node]
    # Edges between the same two nodes share a line.
    lines: dict[tuple[int, int], list[Part]] = {}
    for place, (head, _, tail) in enumerate(graph.edges):
        if head in places and tail in places:
            lines.setdefault((min(head, tail), max(head, tail)), []).append(Part("relation", place))
    labelled = len(lines) <= _MOST_LABELLED_EDGES
    arrows = []
    for (one, other), parts in lines.items():
        middle = (places[one] + places[other]) / 2 + (0, 3 if one != other else 18)
        prefix = "↻ " if one == other else ""
        # In a crowd, a click on a line names its edges. A loop has no line to click.
        named = labelled or bool((edit and edit.part in parts) or (button and one == other))
        for part in parts:
            head, relation, tail = graph.edges[part.place]
            fact = f"{graph.nodes[head]} → {relation} → {graph.nodes[tail]}"
            arrow = _arrow(places[head], places[tail], fact, wide=button is not None)
            arrows.append(group(part, arrow, focusable=not named))
        if named and (button or edit):
            top = 0 if one == other else (len(parts) - 1) / 2
            for row, part in enumerate(parts):
                wanted[part] = middle + _NEXT_LINE * (row - top), prefix + part.name_in(graph)
        elif named:
            names = dict.fromkeys(part.name_in(graph) for part in parts)
            wanted[parts[0]] = middle, prefix + ", ".join(names)
    texts = _labels(wanted, edit, list(places.values()), size)
    labels = [group(part, text) for part, text in texts.items() if part.kind == "relation"]
    for node, (x, y) in places.items():
        dot = tag("circle", cx=f"{x:.1f}", cy=f"{y:.1f}", r=5, class_=roles.get(node, ""))
        labels.append(group(Part("node", node), dot, texts[Part("node", node)]))
    shown = [tag("svg", *arrows, *labels, viewBox=f"0 0 {size[0]} {size[1]}", class_="wb-graph")]
    if len(places) < len(graph.nodes):
        shown.append(
            remark(
                f"Only {len(places)} of {len(graph.nodes):,} nodes, from the question and answer outwards."
            )
        )
    if not labelled:
        shown.append(remark("Point at an edge for its relation."))
    return join(shown)


@lru_cache(maxsize=64)
def _layout(
    graph: Graph, question: str, answers: tuple[str, ...], needed: tuple[int, ...]
) -> tuple[dict[int, str], dict[int, np.ndarray]]:
    """The classes of the nodes that have a role, and the places of those that are drawn."""
    gold, asked = set(map(words, answers)), words(question)
    roles = {
        node: "wb-answer" if name in gold else "wb-asked"
        for node, name in enumerate(map(words, graph.nodes))
        if name and (name in gold or contains(asked, name))
    }
    whole = nx.empty_graph(len(graph.nodes))
    whole.add_edges_from((head, tail) for head, _, tail in graph.edges if head != tail)
    near = [node for layer in nx.bfs_layers(whole, list(roles) or [0]) for node in layer]
    kept = list(dict.fromkeys([*needed, *near, *whole]))[:_MOST_NODES]
    return roles, _places(whole.subgraph(kept))


def _size(nodes: int) -> np.ndarray:
    return np.array([_WIDTH, max(_LEAST_HEIGHT, _HEIGHT_PER_NODE * nodes)])


def _places(graph: nx.Graph) -> dict[int, np.ndarray]:
    # Kamada and Kawai's layout would push unconnected parts out of sight.
    lengths = dict(nx.shortest_path_length(graph))
    apart = 1 + max(max(row.values()) for row in lengths.values())
    distances = {one: {other: lengths[one].get(other, apart) for other in graph} for one in graph}
    layout = nx.kamada_kawai_layout(graph, dist=distances)
    points = np.array(list(layout.values()))
    points -= points.mean(axis=0)
    # The long way across, where there is most room.
    points = points @ np.linalg.svd(points)[2].T
    extent = np.ptp(points, axis=0)
    shares = (points - (points.max(axis=0) + points.min(axis=0)) / 2) / np.maximum(extent, 0.5)
    size = _size(len(graph))
    return dict(zip(layout, size / 2 + shares * (size - 2 * _MARGIN), strict=True))


def _arrow(start: np.ndarray, end: np.ndarray, fact: str, *, wide: bool) -> Markup:
    """`wide` adds an unseen band along the line, which is easier to click."""
    if not (length := np.linalg.norm(end - start)):
        return Markup()
    along = (end - start) / length
    tip, across = end - 6 * along, np.array([-along[1], along[0]])
    corners = (tip, tip - 7 * along + 3 * across, tip - 7 * along - 3 * across)
    (x1, y1), (x2, y2) = start.round(1), tip.round(1)
    return tag(
        "g",
        tag("title", fact),
        *(
            tag("line", x1=x1, y1=y1, x2=x2, y2=y2, class_=kind)
            for kind in ["", "wb-band"][: 1 + wide]
        ),
        tag("polygon", points=" ".join(f"{x:.1f},{y:.1f}" for x, y in corners)),
    )


def _labels(
    wanted: Mapping[Part, tuple[np.ndarray, str]],
    edit: Renaming | None,
    nodes: list[np.ndarray],
    size: np.ndarray,
) -> dict[Part, Markup]:
    placed: dict[Part, Label] = {}
    # A node's dot takes the room of a letter.
    dots = [(middle + np.array([0, 4]), 10.0) for middle in nodes]

    def place(part: Part, shown: str) -> None:
        width = text_width(shown) * (1 if part.kind == "node" else _RELATION_SIZE)
        others = [label for other, label in placed.items() if other != part]
        placed[part] = free_place((wanted[part][0], width), [*others, *dots], size), width

    content: dict[Part, list[object]] = {}
    for part, (_, text) in wanted.items():
        place(part, shortened(text, 20))
        content[part] = [shortened(text, 20), tag("title", text)]
    # Last, so that a new name moves no other label.
    if edit and edit.name is not None and edit.part in wanted:
        text = wanted[edit.part][1]
        old, new = shortened(text, 12), shortened(edit.name, 20)
        place(edit.part, f"{old} {new}")
        content[edit.part] = [
            *(tag("tspan", old, class_="wb-old"), " ", tag("tspan", new, class_="wb-new")),
            tag("title", f"{text}, renamed {edit.name}"),
        ]
    labels = {}
    for part, ((x, y), width) in placed.items():
        drawn = tag("text", *content[part], x=f"{x:.1f}", y=f"{y:.1f}", class_=f"wb-{part.kind}")
        from_x, from_y = wanted[part][0]
        # A dotted line leads to a label that had to leave its place.
        moved = abs(y - from_y) > LINE or abs(x - from_x) > width / 2
        path = f"M{from_x:.1f},{from_y - 4:.1f}L{x:.1f},{y - 4:.1f}"
        labels[part] = join([tag("path", d=path, class_="wb-leader") if moved else "", drawn])
    return labels
