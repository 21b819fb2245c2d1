"""HTML for notebooks. Everything that a user wrote is escaped here."""

from collections.abc import Iterable
from html import escape

import pandas as pd


def format_number(value: float) -> str:
    """Four significant digits, or as many as it takes to tell a cosine from 1."""
    if 0.9995 <= abs(value) < 1:
        return next(
            text for digits in range(6, 18) if abs(float(text := f"{value:.{digits}f}")) < 1
        )
    return f"{value:.4g}"


def format_bytes(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} TB"


def table_html(frame: pd.DataFrame, *, index: bool = False) -> str:
    # The classes stop Jupyter from typesetting "$5 or $6" as mathematics.
    return frame.to_html(
        index=index,
        escape=True,
        border=0,
        na_rep="",
        float_format=format_number,
        classes="tex2jax_ignore mathjax_ignore",
    )


def card_html(
    title: str,
    lines: Iterable[str] = (),
    tables: Iterable[pd.DataFrame] = (),
    warnings: Iterable[str] = (),
    advice: str = "",
    details: Iterable[str] = (),
) -> str:
    """A heading, sentences, the next step, warnings and tables: how every result shows itself.

    `details` are further sentences, which show after a click.
    """
    parts = [f"<p><strong>{escape(title)}</strong></p>"]
    parts += [f"<p>{escape(line)}</p>" for line in lines]
    if folded := "".join(f"<p>{escape(line)}</p>" for line in details):
        summary = '<summary style="display:list-item;cursor:pointer">The reasons in full</summary>'
        parts.append(f"<details>{summary}{folded}</details>")
    if advice:
        parts.append(f'<p>Next step:</p><pre style="white-space:pre-wrap">{escape(advice)}</pre>')
    parts += [
        f'<p style="border-left:3px solid #E69F00;padding-left:.6em">Warning: {escape(line)}</p>'
        for line in warnings
    ]
    parts += [f'<div style="overflow-x:auto">{table_html(table)}</div>' for table in tables]
    return (
        f'<div class="tex2jax_ignore mathjax_ignore" style="max-width:60em">{"".join(parts)}</div>'
    )
