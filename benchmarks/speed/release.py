"""Training a token and then auditing it, beside release 0.1.0 and beside bfloat16."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.speed.fresh_process import RELEASE, as_reported, released_source
from benchmarks.speed.timing import OURS, Job
from benchmarks.speed.whole_job import WholeJob
from workbench.lm.cpu_bfloat16 import is_native

_RELEASE = f"{RELEASE}, float32"
_NO_EDITS = "ours without the edit tests"
_BFLOAT16 = f"ours in {'native' if is_native() else 'emulated'} bfloat16, without the edit tests"
# About a tenth of the demo's default run. With under 20 audited examples the probes lie at the
# edge of significance, where two releases need not agree.
_JOB = WholeJob(
    "HuggingFaceTB/SmolLM2-360M-Instruct", "float32", steps=12, validated=32, audited=24
)


def job(scratch: Path) -> Job:
    source = released_source(scratch)
    no_edits = replace(_JOB, skip_edit_tests=True)
    sides = {
        OURS: _JOB.run_with,
        _NO_EDITS: no_edits.run_with,
        _RELEASE: lambda: _JOB.run_with(source),
        _BFLOAT16: replace(no_edits, dtype="bfloat16").run_with,
    }
    return Job(
        "Training and audit",
        f"SmolLM2-360M, {_JOB.steps} steps, {_JOB.audited} examples",
        sides,
        _agree,
        warm_up=False,
        most_rounds=2,
        measure=as_reported,
        more_ratios=((_RELEASE, _NO_EDITS), (_RELEASE, _BFLOAT16)),
    )


def _agree(one: dict[str, Any], other: dict[str, Any]) -> None:
    assert one["verdict"] == other["verdict"], (one, other)
    ours, theirs = one["validation_loss"], other["validation_loss"]
    if one["dtype"] == other["dtype"]:
        np.testing.assert_allclose(ours, theirs, rtol=0.01)
    else:  # Training amplifies bfloat16's rounding, so only the loss before it is compared.
        np.testing.assert_allclose(ours[0], theirs[0], rtol=0.03)
