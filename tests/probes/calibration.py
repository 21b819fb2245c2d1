"""Simulated studies with known truth. Run this file to print how often each gives p <= 0.05."""

import argparse
import warnings
from functools import partial

import numpy as np

import probes


def unequal_groups(rng):
    return np.repeat(np.arange(30), np.minimum(rng.geometric(0.2, 30), 25))


def noise(rng, metric="accuracy", sites=1):
    targets = rng.normal(size=(120, 6))
    labels = {"accuracy": targets[:, :3].argmax(1), "auroc": targets > 0.5}.get(metric, targets)
    features = {f"site {i}": rng.normal(size=(120, 8)) for i in range(sites)}
    return features, labels, {"metric": metric}


def grouped(rng, *, label_spread, row_spread, signal=0.0, by_size=False, metric="accuracy"):
    """Labels and features each have a part shared by the group, and a part of the row's own."""
    groups = unequal_groups(rng)
    shared = rng.normal(size=30)
    if by_size:
        shared += 2.0 * (np.bincount(groups) > 5) - 1
    target = shared[groups] + label_spread * rng.normal(size=len(groups))
    features = rng.normal(size=(30, 8))[groups] + row_spread * rng.normal(size=(len(groups), 8))
    labels = target if metric == "r2" else target > 0
    features[:, 0] += signal * labels
    return features, labels, {"groups": groups, "metric": metric}


def conditional(rng, *, site, metric="accuracy", rows=200, width=16, repeats=1):
    """The labels depend strongly on three columns of the baseline."""
    baseline = rng.normal(size=(rows // repeats, width))
    extra = rng.normal(size=(len(baseline), 3))
    targets = baseline[:, :3] + (1.0 if site == "new signal" else 0.3) * extra
    jitter = rng.normal(size=(len(baseline), 32))
    features = {
        "noise": jitter,
        "noisy copy": baseline + 0.3 * rng.normal(size=baseline.shape),
        "projection": (baseline @ rng.normal(size=(width, 32))).astype(np.float32),
        "useful columns": baseline[:, :3] + 0.05 * jitter[:, :3],
        "new signal": np.hstack([extra + 0.3 * jitter[:, :3], jitter[:, 3:16]]),
    }[site]
    labels = {"accuracy": targets.argmax(1), "auroc": targets > 0}.get(metric, targets)
    groups = np.repeat(np.arange(len(baseline)), repeats)
    options = {"baseline": baseline[groups], "groups": groups, "metric": metric}
    return features[groups], labels[groups], options


STUDIES = {
    "noise, accuracy": noise,
    "noise, 4 sites": partial(noise, sites=4),
    "noise, auroc": partial(noise, metric="auroc"),
    "noise, r2": partial(noise, metric="r2"),
    "noise, retrieval": partial(noise, metric="retrieval"),
    "constant labels, identical rows": partial(grouped, label_spread=0, row_spread=0),
    "constant labels, correlated rows": partial(grouped, label_spread=0, row_spread=0.3),
    "constant labels tied to size": partial(grouped, label_spread=0, row_spread=0, by_size=True),
    "varying labels, identical rows": partial(grouped, label_spread=0.5, row_spread=0),
    "varying labels, correlated rows": partial(grouped, label_spread=0.5, row_spread=0.3),
    "varying labels, r2": partial(grouped, label_spread=0.5, row_spread=0.3, metric="r2"),
    "power, constant labels": partial(grouped, label_spread=0, row_spread=0.3, signal=4),
    "power, varying labels": partial(grouped, label_spread=0.5, row_spread=0.3, signal=4),
    "baseline, noise": partial(conditional, site="noise", metric="auroc"),
    "baseline, noisy copy": partial(conditional, site="noisy copy"),
    "baseline, noisy copy, groups": partial(conditional, site="noisy copy", repeats=2, metric="r2"),
    "baseline, projection": partial(conditional, site="projection", metric="retrieval"),
    "baseline, useful columns": partial(conditional, site="useful columns", metric="r2"),
    "baseline, power": partial(conditional, site="new signal"),
    "wide baseline, projection": partial(conditional, site="projection", rows=100, width=128),
    "wide baseline, useful columns": partial(
        conditional, site="useful columns", rows=100, width=128
    ),
    "wide baseline, power": partial(conditional, site="new signal", rows=100, width=128),
}


def finding_rate(study, runs, first_seed=0):
    found = 0
    for seed in range(first_seed, first_seed + runs):
        features, labels, options = STUDIES[study](np.random.default_rng(seed))
        result = probes.sweep(
            features, labels, permutations=39, control=False, progress=False, seed=seed, **options
        )
        found += result.p_value <= 0.05
    return found / runs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part_of_name", nargs="?", default="")
    parser.add_argument("--runs", type=int)
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "The baseline has too many")
    for name in STUDIES:
        if arguments.part_of_name in name:
            usual = 40 if "wide" in name or "power" in name else 80 if "baseline" in name else 300
            runs = arguments.runs or usual
            rate = finding_rate(name, runs, arguments.first_seed)
            print(f"{name:36} {rate:6.1%} of {runs}", flush=True)
