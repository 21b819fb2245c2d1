"""Train a token and audit it in a fresh process, through calls that every release has."""

import json
import sys
import warnings
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import workbench as wb
from benchmarks.speed.fresh_process import REPOSITORY, run_module
from benchmarks.speed.timing import measure, peak_resident_bytes


@dataclass(frozen=True)
class WholeJob:
    """G-Retriever on the demo. All other settings are the defaults, such as batches of 8.

    `skip_edit_tests` leaves the conditions that release 0.1.0 ran, and cannot be used with it.
    """

    model: str
    dtype: str
    steps: int
    validated: int
    audited: int
    skip_edit_tests: bool = False

    def run_with(self, source: Path = REPOSITORY) -> dict[str, Any]:
        """What `_outcome` finds with the packages in `source`."""
        return run_module(__name__, asdict(self), source)

    def _outcome(self) -> dict[str, Any]:
        lm, data = wb.load_model(self.model, device="cpu", dtype=self.dtype), wb.load_data("demo")
        # Imports and text embeddings are paid once however long the job, so they are not timed.
        wb.train("g-retriever", lm, data, max_steps=0, max_validation=3)
        peak_in_loading = peak_resident_bytes()

        def work() -> Any:
            options = {"max_steps": self.steps, "max_validation": self.validated}
            return wb.audit(wb.train("g-retriever", lm, data, **options), limit=self.audited)

        no_edits = patch("workbench.analysis.channels.plan.quick_edit_count", return_value=0)
        with no_edits if self.skip_edit_tests else nullcontext():
            audit, seconds, added = measure(work)
        return {
            "package": wb.__file__,
            "dtype": self.dtype,
            "verdict": audit.verdict.label,
            "validation_loss": audit.history["validation_loss"].tolist(),
            "seconds": seconds,
            "added_bytes": added,
            "peak_bytes": max(peak_in_loading, peak_resident_bytes()),
        }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(WholeJob(**json.loads(sys.argv[1]))._outcome()))
