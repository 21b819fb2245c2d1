"""What `workbench` uses of this package beyond its public names. None of it is promised to users."""

from typing import Any

import numpy as np

from probes._cautions import DOMINANT_SHARE as DOMINANT_SHARE
from probes._cautions import ENOUGH_GROUPS as ENOUGH_GROUPS
from probes._cautions import CautionWarning as CautionWarning
from probes._figure_layout import fitted as fitted
from probes._figure_layout import text_width as text_width
from probes._figure_layout import unwrapped as unwrapped
from probes._inputs import GroupedByLabel as GroupedByLabel
from probes._inputs import Rows
from probes._result import Sweep
from probes._search import held_out_outputs
from probes._site_names import numbered as numbered
from probes._site_names import parts_of as parts_of
from probes._site_names import short_names as short_names
from probes._tasks import UnscorableError as UnscorableError
from probes._tensors import without_tensors as without_tensors


def has_repeats(sweep: Sweep) -> bool:
    """Whether, at some site, rows give their labels away by having a copy in another fold."""
    return sweep._has_repeats


def sweep_notes(sweep: Sweep) -> list[str]:
    """The sentences that a sweep shows under its summary, its cautions among them."""
    return sweep._notes()


def default_groups(sites: Any, label: str | None) -> Any:
    return Rows(sites).default_groups(label)


def held_out_scores(sites: Any, site: str, label: str) -> np.ndarray:
    """Each row's output under a ridge probe that did not see its group, for two classes or a quantity.

    A probe's own training rows always look separated along its direction, even if they are noise.
    """
    rows = Rows(sites)
    labels = rows.align(rows.column(label), label)
    groups = rows.codes(rows.default_groups(label), "groups")
    return held_out_outputs(rows.read(site), labels, groups)
