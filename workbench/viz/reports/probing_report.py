"""The report of `workbench probe`."""

import pandas as pd
import plotly.graph_objects as go

from probes import Sweep
from probes.internal import sweep_notes
from workbench.store.cache import Cache
from workbench.viz.explore.cache_scene import CacheScene
from workbench.viz.reports import report_tables as tables
from workbench.viz.reports.probing_findings import ProbingFindings, site_name
from workbench.viz.reports.sections import Caution, Report, Section

_MISTAKES_SHOWN = 15
_WARNING = "Warning: "
_CONTROL = " The control task has the same labels, shuffled, so it shows what a probe can score by memorising."


def probing_report(sweep: Sweep, cache: Cache, caption: str) -> str:
    return probing_page(sweep, cache, caption).html()


def probing_page(sweep: Sweep, cache: Cache, caption: str) -> Report:
    """`caption` names the model and the texts."""
    found, notes = ProbingFindings(sweep), sweep_notes(sweep)
    caption = caption.replace("read at -1.", "read at each text's last token.")
    has_control = "control_score" in sweep.to_frame().dropna(axis="columns", how="all")
    sections = [
        Section(
            "What do the activations look like?",
            f"Each point is a text's activations at the best site, {site_name(sweep.best_site)}, "
            "along the two directions in which they differ most. Those directions ignore the "
            "labels, so a label can be decodable and yet not show here.",
            _map(cache, sweep.best_site, found.label),
        ),
        _mistakes(sweep, cache),
        Section(
            "Every site",
            "Each site has its own probe. The best of these scores is flattered by having been "
            "picked, so quote the one at the top of this page."
            + " Selectivity is the score minus that of the control task."
            * has_control,
            _sites(sweep.to_frame()),
        ),
    ]
    return Report(
        title=f"Can “{found.label}” be read from the model's activations?",
        about=caption,
        headline=found.headline,
        finding=found.opening,
        figure=sweep.plot(),
        figure_caption=(
            f"The score is {found.metric_meaning}. A site is a place inside the model, such as a "
            "layer's output. Bands and bars are 95% intervals." + _CONTROL * has_control
        ),
        certainty=[*found.certainty, *(note for note in notes if not note.startswith(_WARNING))],
        cautions=[
            Caution(note.removeprefix(_WARNING)) for note in notes if note.startswith(_WARNING)
        ],
        next_steps=found.next_steps,
        sections=sections,
        paper_text=found.paper_text(caption),
        setup=sweep.setup,
    )


def _map(cache: Cache, site: str, label: str) -> go.Figure:
    scene = CacheScene(cache)
    return scene.draw(scene.checked({"site": site, "color": label}, {})).figure


def _mistakes(sweep: Sweep, cache: Cache) -> Section:
    title, labels = "Which texts does the probe get wrong?", cache.labels
    if sweep.setup["probe"] == "attention":
        labels = labels.drop_duplicates("example").set_index("example")
    errors = sweep.errors(sweep.best_site).query("error > 0").nlargest(_MISTAKES_SHOWN, "error")
    if errors.empty:
        return Section(title, "At the best site, none.")
    table = labels.loc[errors.index, ["text"]].join(errors.drop(columns="fold"))
    return Section(
        title,
        "These are its largest errors at the best site, on texts that it was not trained on.",
        tables.labelled(table.rename_axis("id").reset_index()),
    )


def _sites(table: pd.DataFrame) -> pd.DataFrame:
    shown = {
        "Site": list(map(site_name, table["site"])),
        "Score (95% interval)": tables.with_intervals(table, "score", "{:.3f}".format),
        "p": tables.cells(table, "p_value", tables.p_cell),
    }
    rest = table.drop(columns=["site", "score", "low", "high", "p_value"])
    rest = tables.labelled(rest.dropna(axis="columns", how="all"))
    return pd.DataFrame(shown).join(rest).assign(**{"Name in code": table["site"]})
