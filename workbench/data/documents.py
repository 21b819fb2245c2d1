"""A folder of text files, cut into passages."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from workbench.core.errors import WorkbenchError, preview, warn
from workbench.data.io.encoding import decode_text, read_bytes
from workbench.data.layouts.passage_shapes import make_passage
from workbench.data.records import Passage

DOCUMENT_SUFFIXES = (".txt", ".md", ".markdown", ".rst")
# About 100 English words, as in P-RAG's Wikipedia passages. In bytes, it also fits 256 tokens of Chinese.
_MOST_BYTES = 600
# After a paragraph, a sentence, a line, a word, and any character.
_BREAKS = (
    r"(?<=\n)(?=[ \t]*\n)",
    r"(?<=[.!?]\s)|(?<=[.!?][\"')\u201d]\s)|(?<=[\u3002\uff01\uff1f\u0964])",
    r"(?<=\n)",
    r"(?<=\s)",
    r"",
)


def read_documents(folder: Path) -> tuple[Passage, ...]:
    """Each file is an article, whose title is its path in the folder. Hidden files are passed over."""
    files = sorted(
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    passages: dict[str, Passage] = {}
    notes: list[str] = []
    left_out, repeats = [], 0
    for path in files:
        name = path.relative_to(folder).as_posix()
        content = read_bytes(path) if path.suffix.lower() in DOCUMENT_SUFFIXES else bytearray()
        # An empty file may still hold a byte-order mark.
        if not content.strip(b" \t\r\n\0\xef\xbb\xbf\xfe\xff"):
            left_out.append(name)
            continue
        for text in in_passages(decode_text(content, path, notes)):
            repeats += text in passages
            passages.setdefault(text, make_passage(text, name))
    if not passages:
        raise WorkbenchError(
            f"{folder} holds no text in files that end in {', '.join(DOCUMENT_SUFFIXES)}. Save your "
            "documents as plain text first."
        )
    if left_out:
        notes.append(f"Files that are empty or not plain text were left out: {preview(left_out)}.")
    if repeats:
        notes.append(f"{repeats:,} repeated passages were kept once.")
    for message in notes:
        warn(message)
    return tuple(passages.values())


def in_passages(text: str) -> Iterator[str]:
    """Whole paragraphs while they fit, or else whole sentences, lines or words."""
    passage = ""
    for piece in _pieces(text, _BREAKS):
        if passage.strip() and _size(passage + piece) > _MOST_BYTES:
            yield " ".join(passage.split())
            passage = ""
        passage += piece
    if passage.strip():
        yield " ".join(passage.split())


def _pieces(text: str, breaks: Sequence[str]) -> Iterator[str]:
    """The text, cut at the first kind of break, and at later kinds where a piece is still too long."""
    for piece in re.split(breaks[0], text):
        yield from [piece] if _size(piece) <= _MOST_BYTES else _pieces(piece, breaks[1:])


def _size(text: str) -> int:
    return len(" ".join(text.split()).encode())
