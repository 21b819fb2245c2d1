"""The section on what probes can read from a channel, which all audits' reports share."""

from collections.abc import Iterable

from workbench.analysis.results.decoding import Decoding
from workbench.viz.figures.labels import readable
from workbench.viz.reports.phrases import listed, with_labels
from workbench.viz.reports.report_tables import probes_table
from workbench.viz.reports.sections import Caution, Section

# Finds the warnings of the probes, but not those that also concern the swap or the sample.
ABOUT_PROBES = r"^(?!With only|The examples form|Rounding).*\bprobes?\b"


def probe_section(title: str, decoding: Decoding, warnings: Iterable[str]) -> Section:
    table, cautions = decoding.table, [Caution(with_labels(warning)) for warning in warnings]
    if table.empty:
        return Section(title, "No probe could run on these examples.", *cautions)
    found = [f"the {readable(target)}" for target in table.loc[table["found"], "target"]]
    reading = [
        "A property is found if its probe beats the score to beat by a clear margin, with a "
        "corrected p under 0.05."
    ]
    if "untrained" in table:
        reading.append(
            "“Untrained” is the same probe before any training, as even a random network passes "
            "some information on."
        )
    if "bag_of_nodes" in table and table["bag_of_nodes"].notna().any():
        reading.append(
            "“Bag of nodes” is a probe that sees the graph's nodes but not its edges. Only a score "
            "above it needs the edges."
        )
    return Section(
        title,
        f"Probes recover {listed(found)}." if found else "The probes found nothing.",
        *cautions,
        decoding.plot(),
        " ".join(reading),
        probes_table(table),
        with_labels(decoding.explanation),
    )
