"""A folder of text files, cut into passages."""

import re
from collections.abc import Iterator
from pathlib import Path

from workbench.core.errors import WorkbenchError, preview, warn
from workbench.data.io.encoding import decode_text, read_bytes
from workbench.data.layouts.passage_shapes import make_passage
from workbench.data.records import Passage

_SUFFIXES = (".txt", ".md", ".markdown", ".rst")
# About 100 English words, as in the Wikipedia passages that P-RAG uses.
_MOST_CHARACTERS = 600
_PARAGRAPH_BREAK = re.compile(r"\n\s*\n")
_SENTENCE = re.compile(r".+?(?:[.!?][\"')\u201d]*(?: |$)|[\u3002\uff01\uff1f\u0964] ?|$)")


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
        content = read_bytes(path) if path.suffix.lower() in _SUFFIXES else bytearray()
        # An empty file may still hold a byte-order mark.
        if not content.strip(b" \t\r\n\0\xef\xbb\xbf\xfe\xff"):
            left_out.append(name)
            continue
        for text in in_passages(decode_text(content, path, notes)):
            repeats += text in passages
            passages.setdefault(text, make_passage(text, name))
    if not passages:
        raise WorkbenchError(
            f"{folder} holds no text in files that end in {', '.join(_SUFFIXES)}. Save your "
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
    """Whole paragraphs while they fit, then whole sentences. One sentence is never cut."""
    passage = ""
    for paragraph in _PARAGRAPH_BREAK.split(text):
        flowing = " ".join(paragraph.split()) + " "
        for piece in [flowing] if len(flowing) <= _MOST_CHARACTERS else _SENTENCE.findall(flowing):
            if passage.strip() and len(passage + piece) > _MOST_CHARACTERS:
                yield passage.strip()
                passage = ""
            passage += piece
    if passage.strip():
        yield passage.strip()
