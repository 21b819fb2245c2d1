"""The adapter explorers: similarity with its two passages, and PKS by layer and token."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import plotly.graph_objects as go

from workbench.analysis.results.parametric_result import ParametricAudit
from workbench.analysis.results.pks_result import PKS
from workbench.analysis.results.similarity import Similarity
from workbench.core.errors import check_choice
from workbench.viz.explore import markup
from workbench.viz.explore.heatmap_cells import add_outline, label_axis
from workbench.viz.explore.markup import Markup, card, remark, tag
from workbench.viz.explore.scene import Choice, Scene, Settings, View, check_obeyed, choose
from workbench.viz.explore.token_map import add_panel_title
from workbench.viz.figures.style import literal, new_figure

# Adapters along one side of the heatmap. A larger bank is shown a block at a time.
BLOCK = 200
_MOST_NAMED_CELLS = 10_000
_WORD = re.compile(r"(\w+)")


class SimilarityScene(Scene):
    names = ("first", "second")

    def __init__(self, similarity: Similarity) -> None:
        self.similarity = similarity
        self.order = np.argsort(pd.factorize(pd.Series(similarity.articles))[0], kind="stable")
        self.options = {similarity.ids[at]: _label(similarity, at) for at in self.order}
        self.matrix = similarity.matrix.astype(np.float64)
        # The diagonal is 1, and would leave the other cells one colour.
        np.fill_diagonal(self.matrix, np.nan)

    def draw(self, settings: Settings) -> View:
        ids, keys = self.similarity.ids, list(self.options)
        first = choose("Row", settings.get("first"), self.options, wide=True)
        row = ids.index(first.value)
        ranked = np.argsort(-self.matrix[row], kind="stable")
        ranked = ranked[ranked != row]
        second = choose("Column", settings.get("second"), self.options, ids[ranked[0]], wide=True)
        column = ids.index(second.value)
        places = keys.index(first.value), keys.index(second.value)
        rows, columns = (self.order[place - place % BLOCK :][:BLOCK] for place in places)
        table = pd.DataFrame(
            {
                "first": first.value,
                "second": [ids[other] for other in ranked],
                "article": [self.similarity.articles[other] for other in ranked],
                "cosine": self.matrix[row, ranked],
            }
        )
        return View(
            source=self.similarity,
            heading=markup.heading("Adapter similarity.", self.similarity.caption),
            controls={"first": first, "second": second},
            drawing=self._figure(rows, columns, places),
            details=self._details(row, column, table),
            table=table,
            on_click=lambda _, cell: {"first": ids[rows[cell[0]]], "second": ids[columns[cell[1]]]},
        )

    def _figure(self, rows: np.ndarray, columns: np.ndarray, places: tuple[int, int]) -> go.Figure:
        similarity, total = self.similarity, len(self.order)
        titles = ["adapter, by article"] * 2
        if total > BLOCK:
            starts = [place - place % BLOCK for place in places]
            titles = [
                f"adapters {at + 1:,} to {min(at + BLOCK, total):,} of {total:,}" for at in starts
            ]
        figure = new_figure("", titles[1], titles[0], height=480)
        labels = {at: self.options[similarity.ids[at]] for at in {*rows, *columns}}
        # A text for each cell of a large block would be megabytes. The explorer's hover reads `meta`.
        hover: dict[str, object] = {
            "meta": {
                "rows": [labels[at] for at in rows],
                "columns": [labels[at] for at in columns],
            },
            "hovertemplate": "cosine %{z:.3f}<extra></extra>",
        }
        if len(rows) * len(columns) <= _MOST_NAMED_CELLS:
            names = {at: literal(label, 60) for at, label in labels.items()}
            hover = {
                "text": [[f"{names[one]}<br>{names[other]}" for other in columns] for one in rows],
                "hovertemplate": "%{text}<br>cosine %{z:.3f}<extra></extra>",
            }
        figure.add_heatmap(
            z=self.matrix[np.ix_(rows, columns)],
            zmin=np.nanmin(self.matrix),
            zmax=np.nanmax(self.matrix),
            colorscale="Viridis",
            colorbar={
                "title": {"text": f"cosine between {similarity.of}", "side": "right"},
                "thickness": 12,
            },
            hoverongaps=False,
            **hover,
        )
        add_outline(figure, places[0] % BLOCK, places[1] % BLOCK)
        for axis, shown in ((figure.layout.xaxis, columns), (figure.layout.yaxis, rows)):
            articles = [markup.shortened(similarity.articles[at], 20) for at in shown]
            label_axis(axis, articles, downwards=shown is rows, most=20)
        figure.update_xaxes(constrain="domain", tickfont_size=10, tickangle=-45)
        figure.update_yaxes(scaleanchor="x", constrain="domain", tickfont_size=10)
        return figure.update_layout(margin_t=36)

    def _details(self, row: int, column: int, table: pd.DataFrame) -> Markup:
        similarity = self.similarity
        cosine = markup.number(similarity.matrix[row, column])
        related = similarity.articles[row] == similarity.articles[column]
        nearest = [
            (markup.link(self.options[key], {"second": key}), markup.number(value))
            for key, value in table.head(5)[["second", "cosine"]].to_numpy()
        ]
        pair = card(
            "This pair",
            markup.figures([("cosine", cosine), ("article", "same" if related else "different")]),
            markup.table(["nearest to the row", "cosine"], nearest),
        )
        passages = self._passage(row, column), self._passage(column, row)
        return tag("div", markup.cards(*passages, pair), class_="wb-beside")

    def _passage(self, place: int, other: int) -> Markup:
        similarity = self.similarity
        shared = {
            word.casefold() for word in _WORD.findall(similarity.texts[other]) if len(word) > 3
        }
        pieces = [
            tag("mark", piece) if piece.casefold() in shared else piece
            for piece in _WORD.split(similarity.texts[place])
        ]
        common = f"{similarity.common_share[place]:.0%} of its update is common to the bank."
        text = [
            tag("p", *pieces, class_="wb-passage"),
            remark(f"Shared words are marked. {common}"),
        ]
        if not similarity.texts[place]:
            text = [remark(f"The bank does not hold this adapter's passage. {common}")]
        key = tag("span", similarity.ids[place], class_="wb-quiet")
        return card(markup.join([similarity.articles[place], " ", key]), *text)


def _label(similarity: Similarity, place: int) -> str:
    """Ids are often hashes, so the passage's first words stand in for them."""
    key, article = similarity.ids[place], similarity.articles[place]
    start = markup.shortened(" ".join(similarity.texts[place].split()), 60)
    return ": ".join(filter(None, [article, start or (key if key != article else "")]))


class PKSScene(Scene):
    names = ("example",)

    def __init__(self, pks: PKS) -> None:
        self.pks = pks
        self.unit = "nats" if pks.variant == "jsd" else "ReDEeP's units"
        # Rows may share an id, and each must still be reachable.
        keys = pks.ids if len(set(pks.ids)) == len(pks.ids) else map(str, range(len(pks.ids)))
        self.options = {
            key: f"{key}: {markup.shortened(question, 100)}"
            for key, question in zip(keys, pks.questions, strict=True)
        }

    def draw(self, settings: Settings) -> View:
        pks = self.pks
        example = choose("Example", settings.get("example"), self.options, wide=True)
        index = list(self.options).index(example.value)
        tokens, scores = pks.tokens[index], {"pks": pks.by_token[index]}
        if pks.by_token_without is not None:
            without = pks.by_token_without[index]
            scores |= {"without": without, "delta": scores["pks"] - without}
        position, layer = np.indices(scores["pks"].shape).reshape(2, -1)
        cells = {
            "position": position,
            "token": [tokens[place] for place in position],
            "layer": layer,
        }
        names = {"pks": "with adapters" if len(scores) > 1 else "PKS", "delta": "difference"}
        means = [(names.get(name, name), f"{grid.mean():.4g}") for name, grid in scores.items()]
        prompt = tag("p", pks.questions[index], class_="wb-passage")
        details = markup.cards(
            card("Prompt and response", prompt, remark("Response: ", tag("b", "".join(tokens)))),
            card(f"Mean over tokens and layers ({self.unit})", markup.figures(means)),
        )
        caption = "How much each layer's FFN changes the prediction of each response token."
        return View(
            source=pks,
            heading=markup.heading("Parametric knowledge score.", caption),
            controls={"example": example},
            drawing=self._figure(tokens, scores),
            details=details,
            table=pd.DataFrame(cells | {name: grid.ravel() for name, grid in scores.items()}),
        )

    def _figure(self, tokens: list[str], scores: dict[str, np.ndarray]) -> go.Figure:
        names = [repr(token) for token in tokens]
        figure = new_figure("", "layer", "response token", height=min(900, 220 + 22 * len(names)))
        top = max(float(grid.max()) for name, grid in scores.items() if name != "delta") or 1.0
        level = {"colorscale": "Viridis", "zmin": 0, "zmax": top}
        panels = [("pks", "PKS", [0, 1.0], level | self._bar("PKS", 1.01))]
        if "delta" in scores:
            reach = float(np.abs(scores["delta"]).max()) or 1.0
            change = {"colorscale": "Cividis", "zmin": -reach, "zmax": reach}
            panels = [
                ("pks", "With adapters", [0, 0.28], level | {"showscale": False}),
                ("without", "Without", [0.3, 0.58], level | self._bar("PKS", 0.585)),
                ("delta", "With minus without", [0.72, 1.0], change | self._bar("change", 1.005)),
            ]
        layers = scores["pks"].shape[1]
        for suffix, (name, title, domain, colours) in zip(("", "2", "3"), panels, strict=False):
            figure.add_heatmap(
                z=scores[name],
                xaxis=f"x{suffix}",
                yaxis=f"y{suffix}",
                text=[[literal(token, 40)] * layers for token in names],
                hovertemplate="%{text}, layer %{x}<br>%{z:.4g}<extra></extra>",
                **colours,
            )
            figure.layout[f"xaxis{suffix}"] = {
                "title": "layer",
                "domain": domain,
                "anchor": f"y{suffix}",
                "range": [-0.5, layers - 0.5],
                "tickvals": list(range(0, layers, 1 + layers // 7)),
            }
            if suffix:
                figure.layout[f"yaxis{suffix}"] = {"anchor": f"x{suffix}", "showticklabels": False}
            label_axis(figure.layout[f"yaxis{suffix}"], names, downwards=True, most=50)
            add_panel_title(figure, title, domain)
        return figure

    def _bar(self, what: str, x: float) -> dict[str, object]:
        title = {"text": f"{what} ({self.unit})", "side": "right"}
        return {"colorbar": {"title": title, "thickness": 10, "x": x, "exponentformat": "power"}}


class ParametricScene(Scene):
    names = ("part", *SimilarityScene.names, *PKSScene.names)

    def __init__(self, audit: ParametricAudit) -> None:
        self.audit = audit
        self.parts = {"similarity": SimilarityScene(audit.similarity), "pks": PKSScene(audit.pks)}

    def checked(self, changes: Settings, current: Settings) -> Settings:
        changes = super().checked(changes, current)
        part = _part({**current, **changes})
        check_obeyed(changes, {"part": part})
        for name in changes:
            check_choice("setting", name, ("part", *self.parts[part.value].names))
        return changes

    def draw(self, settings: Settings) -> View:
        part = _part(settings)
        view = self.parts[part.value].draw(settings)
        return replace(view, source=self.audit, controls={"part": part, **view.controls})


def _part(settings: Settings) -> Choice:
    return choose("View", settings.get("part"), {"similarity": "Similarity", "pks": "PKS"})
