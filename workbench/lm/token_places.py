"""Where a prompt's soft tokens can stand. Apart from rows.py, so that reading settings needs no torch."""

from typing import Literal, get_args

TokensAt = Literal["start", "end"]
TOKEN_PLACES = get_args(TokensAt)
