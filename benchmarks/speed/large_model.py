"""The peak memory of loading a 1.7B model in bfloat16, training a token and auditing it."""

import sys

from benchmarks.speed.whole_job import WholeJob

_MOST_BYTES = 6e9
# Enough examples to fill the store of keys and values that wait to be decoded, several times.
_JOB = WholeJob(
    "HuggingFaceTB/SmolLM2-1.7B-Instruct", "bfloat16", steps=3, validated=24, audited=24
)


def main() -> None:
    outcome = _JOB.run_with()
    print(
        f"{_JOB.model} in {_JOB.dtype}, {_JOB.steps} steps, {_JOB.audited} examples: "
        f"{outcome['seconds']:.0f} s, {outcome['peak_bytes'] / 1e9:.2f} GB at most, {outcome['verdict']}"
    )
    if outcome["peak_bytes"] >= _MOST_BYTES:
        sys.exit(f"The target is under {_MOST_BYTES / 1e9:.0f} GB.")


if __name__ == "__main__":
    main()
