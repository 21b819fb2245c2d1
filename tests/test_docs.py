"""The manual's code runs. A model's hub name is made a folder, which holds a tiny model."""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

import probes
import workbench as wb
from tests.tiny import save_tiny_text_encoder, tiny_lm
from workbench.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(
    r"(?P<skip><!-- not run: .+ -->\n+)?```(?P<kind>\w*)(?: title=(?P<file>\S+))?\n(?P<body>(?s:.*?))```"
)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    for name, family, chat in (
        ("EleutherAI/pythia-70m", "gpt_neox", False),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "llama", True),
    ):
        lm = tiny_lm(family, chat=chat, max_position_embeddings=1024, eos_token_id=[0, 2])
        lm.hf_model.save_pretrained(folder / name)
        lm.tokenizer.save_pretrained(folder / name)
    save_tiny_text_encoder(folder / "sentence-transformers/all-MiniLM-L6-v2", width=384)
    return folder


def write_statements(folder):
    """Invented files in the layout of those that docs/probing.md studies."""
    folder.mkdir()
    for name in ("cities", "neg_cities", "larger_than", "smaller_than"):
        lines = [
            f"{name} {row} is {row % 2}.,{row % 2},c{row // 2},{row // 2}" for row in range(240)
        ]
        (folder / f"{name}.csv").write_text("\n".join(["statement,label,city,n1", *lines]))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.stem
)
def test_a_pages_python_runs(page, hub, model, audit, toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    load_data = wb.load_data
    monkeypatch.setattr(wb, "load_data", lambda *given, **named: load_data(*given, **named)[:120])
    for owner in hub.iterdir():
        Path(owner.name).symlink_to(owner)
    write_statements(Path("truth"))
    Path("artifacts").symlink_to(ROOT / "artifacts")
    # What the README defines, and the other pages take for granted.
    names = {
        "wb": wb,
        "probes": probes,
        "lm": model.lm,
        "data": toy,
        "model": model,
        "audit": audit,
    }
    for block in BLOCK.finditer(page.read_text()):
        if block["file"]:
            Path(block["file"]).write_text(block["body"])
        elif block["kind"] == "python":
            code = compile(block["body"], f"a block of {page.name}", "exec")
            if not block["skip"]:
                exec(code, names)


def test_the_manuals_commands_and_flags_exist():
    commands = get_command(app).commands
    text = "\n".join(page.read_text() for page in PAGES)
    found = re.findall(r"(?:^|`|bin/|-m )workbench ([a-z][^`\n#]*)", text, re.MULTILINE)
    assert len(found) > 10
    for name, *arguments in map(shlex.split, found):
        flags = {flag for own in commands[name].params for flag in (*own.opts, *own.secondary_opts)}
        assert {argument for argument in arguments if argument.startswith("--")} <= flags


@each_page
def test_a_pages_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.+)", linked.read_text(), re.MULTILINE)
            assert heading in [
                re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in titles
            ]


def test_the_api_page_names_everything_public():
    page = (ROOT / "docs/api.md").read_text()
    for module in (wb, wb.channels, wb.tracing, wb.adapters, probes):
        assert not [name for name in module.__all__ if not re.search(rf"[`.]{name}\b", page)]
