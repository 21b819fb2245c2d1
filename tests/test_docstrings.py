"""Help at Shift-Tab: every name in public_api.txt is explained, and every example runs.

An example may take `wb`, `probes`, `np`, `pd`, `lm`, `data`, `model` and `audit` for granted, or in
`probes` the three that need no model. Where it shows an output, that is checked. Where it shows
none, any is accepted, as most results depend on the model.
"""

import doctest
import inspect
import re
from collections import defaultdict
from dataclasses import asdict, fields
from itertools import product
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import pytest

import probes
import workbench as wb
from tests.tiny import save_tiny_text_encoder
from workbench.parametric.bank_settings import BankSettings, bank_settings
from workbench.tokens.methods.known_methods import METHODS
from workbench.tokens.plugins import ROLES
from workbench.tokens.presets import resolve_settings
from workbench.tokens.settings import Settings

# Where the classes are that users get but do not import, by their names in public_api.txt.
HANDED_OUT = {
    "Splits": "workbench.data.dataset:Splits",
    "LanguageModel": "workbench.lm.model:LanguageModel",
    "trained model": "workbench.tokens.trained_model:GraphModel",
    "settings": "workbench.tokens.settings:Settings",
    "wrapped model": "workbench.tokens.wrapping:OutsideModel",
    "Cache": "workbench.store.cache:Cache",
    "Bank": "workbench.parametric.bank:Bank",
    "Adapter": "workbench.lm.lora:Adapter",
    "LowRank": "workbench.lm.factors:LowRank",
    "Hypernetwork": "workbench.parametric.hypernetwork:Hypernetwork",
    "Examination": "workbench.analysis.results.examination:Examination",
    "Audit": "workbench.analysis.results.examination:Audit",
    "Verdict": "workbench.analysis.results.verdict:Verdict",
    "Geometry": "workbench.analysis.results.geometry:Geometry",
    "Decoding": "workbench.analysis.results.decoding:Decoding",
    "Edits": "workbench.analysis.results.edits:Edits",
    "Comparison": "workbench.analysis.audits.side_by_side:Comparison",
    "Study": "workbench.analysis.results.study_result:Study",
    "NotedTable": "workbench.analysis.results.table_result:NotedTable",
    "TableResult": "workbench.analysis.results.table_result:TableResult",
    "ParametricAudit": "workbench.analysis.results.parametric_result:ParametricAudit",
    "ParametricVerdict": "workbench.analysis.results.parametric_result:ParametricVerdict",
    "Specificity": "workbench.analysis.results.parametric_result:Specificity",
    "Similarity": "workbench.analysis.results.similarity:Similarity",
    "PKS": "workbench.analysis.results.pks_result:PKS",
    "Explorer": "workbench.viz.explore.explorer:Explorer",
    "Transfer": "probes._transfer:Transfer",
}
# These need a published checkpoint or a capable writer, so their examples are only compiled.
NOT_RUN = {"wb.import_g_retriever", "wb.adapters.import_dyprag", "wb.write_questions"}


def promised_names():
    """The names that users import, and the public members of each class."""
    imported, members = {}, defaultdict(dict)
    for line in Path(__file__).with_name("public_api.txt").read_text().splitlines():
        name = line.partition("(")[0]
        owner, _, last = name.rpartition(".")
        if owner in ("wb", "wb.adapters", "wb.channels", "wb.tracing", "probes"):
            imported[name] = None
        elif not name.startswith("workbench "):
            members[owner][last] = None
    return list(imported), members


IMPORTED, MEMBERS = promised_names()


def find(name):
    if name in HANDED_OUT:
        return resolve_name(HANDED_OUT[name])
    path = next((full for full in IMPORTED if full.endswith(f".{name}")), name)
    return resolve_name(re.sub(r"^wb\b", "workbench", path))


def section(docstring, title):
    found = re.search(rf"^{title}:\n((?:(?: .*)?\n)*)", f"{docstring}\n", re.MULTILINE)
    return found[1].rstrip() if found else ""


def entries(docstring, title):
    """What a section such as Args says of each name. One entry may serve "limit, seed"."""
    parts = re.split(r"^    (\S[^:\n]*):", section(docstring, title), flags=re.MULTILINE)
    return {
        name.lstrip("*"): " ".join(text.split())
        for names, text in zip(parts[1::2], parts[2::2], strict=True)
        for name in names.split(", ")
        if text.strip()
    }


def faults_of(value):
    """What is wrong with the help of a function, a method, or a class that users call."""
    docstring = inspect.getdoc(value) or ""
    if len(docstring.partition("\n\n")[0].split()) < 3:
        yield "does not say what it is for"
    if value is probes.Sweep or (inspect.isclass(value) and issubclass(value, Exception)):
        return
    signature = inspect.signature(value)
    arguments, explained = set(signature.parameters) - {"self"}, set(entries(docstring, "Args"))
    if arguments - explained:
        yield f"lacks {sorted(arguments - explained)} under Args"
    if explained - arguments:
        yield f"has {sorted(explained - arguments)} under Args, which it does not take"
    returns = section(docstring, "Returns")
    if not returns and not inspect.isclass(value) and signature.return_annotation is not None:
        yield "lacks Returns"
    if ":" in returns.partition("\n")[0]:
        yield "has a colon in the first line of Returns, which Sphinx takes for the end of a type"


@pytest.mark.parametrize("name", IMPORTED)
def test_a_public_name_has_its_purpose_arguments_result_and_an_example(name):
    value = find(name)
    assert list(faults_of(value)) == []
    assert ">>> " in section(inspect.getdoc(value), "Example")


@pytest.mark.parametrize("name", MEMBERS)
def test_an_objects_methods_and_attributes_are_explained(name):
    owner, faults = find(name), []
    # Without a docstring, a dataclass or a named tuple gets its signature as one.
    assert owner.__doc__ and not owner.__doc__.startswith(f"{owner.__name__}(")
    listed = {
        attribute
        for base, title in product(owner.__mro__, ("Args", "Attributes"))
        for attribute in entries(inspect.cleandoc(base.__doc__ or ""), title)
    }
    for member in MEMBERS[name]:
        value = getattr(owner, member, None)
        is_property = isinstance(value, property) or hasattr(value, "attrname")
        if inspect.isroutine(value) and not is_property:
            faults += [f"{member} {fault}" for fault in faults_of(value)]
        elif member not in listed and not (is_property and inspect.getdoc(value)):
            faults.append(f"{member} is not under Attributes")
    assert not faults, "\n".join(faults)


def test_a_gap_in_a_docstring_is_found():
    def scaled(values, *, factor, **options):
        """Scale some values.

        Args:
            values: The numbers.
            factor:
            by: An argument that was renamed.
        """

    assert list(faults_of(scaled)) == [
        "lacks ['factor', 'options'] under Args",
        "has ['by'] under Args, which it does not take",
        "lacks Returns",
    ]


def defaults_in_help(function, **arguments):
    """The settings that a reader of the help expects under these arguments."""
    docstring = inspect.getdoc(function)
    defaults = {
        name: eval(re.fullmatch(r"\S+ \S+ .+ Default: `(.+)`\.", text)[1])
        for name, text in entries(docstring, "Keyword Args").items()
    }
    for line in " ".join(section(docstring, "Note").split()).split("- With ")[1:]:
        condition, *changes = (eval(f"dict({code})") for code in re.findall("`(.+?)`", line))
        for change in changes if condition.items() <= arguments.items() else ():
            defaults |= change
    return defaults


@pytest.mark.parametrize("function", [wb.train, wb.study])
def test_the_help_gives_every_training_setting_with_the_default_that_it_gets(function):
    for method, preset, text in product(METHODS, ("cpu", "paper"), (True, False)):
        told = defaults_in_help(function, method=method, preset=preset, text=text)
        used = asdict(resolve_settings(method, preset, text, 0, {}))
        assert used == {**told, "method": method, "text": text, "seed": 0}


@pytest.mark.parametrize("function", [wb.parameterize, wb.audit_parametric])
@pytest.mark.parametrize("preset", ["cpu", "paper"])
def test_the_help_gives_every_adapter_setting_with_the_default_that_it_gets(function, preset):
    told = defaults_in_help(function, preset=preset)
    assert asdict(bank_settings(preset, 0, {})) == {**told, "seed": 0}


@pytest.mark.parametrize("settings", [Settings, BankSettings])
def test_no_setting_is_explained_that_no_longer_exists(settings):
    explained = entries(inspect.getdoc(settings), "Attributes")
    assert list(explained) == [field.name for field in fields(settings)]


def test_the_help_names_every_method_and_those_that_a_setting_is_for():
    docstring = inspect.getdoc(wb.train)
    assert set(re.findall(r'"([\w-]+)"', entries(docstring, "Args")["method"])) == set(METHODS)
    settings = entries(docstring, "Keyword Args")
    assert "Only for two-stage." in settings["cross_fit"]
    assert "Not for two-stage." in settings["prompt_tokens"]
    modules = entries(inspect.getdoc(wb.load_run), "Args")["modules"]
    assert re.findall(r"`(\w+)`", modules) == list(ROLES)


def docstrings_with_examples():
    """Each once, under the first name that has it."""
    values = {name: find(name) for name in ("wb", "probes", *IMPORTED)}
    for name, members in MEMBERS.items():
        values[name] = owner = find(name)
        values |= {f"{name}.{member}": getattr(owner, member, None) for member in members}
    first_names = {}
    for name, value in values.items():
        first_names.setdefault(inspect.getdoc(value) or "", name)
    return {name: text for text, name in first_names.items() if ">>> " in section(text, "Example")}


EXAMPLES = docstrings_with_examples()


class ShownOutputs(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        return not want or super().check_output(want, got, optionflags)


@pytest.fixture(scope="module")
def hub(tmp_path_factory, lm, chat_lm):
    """A hub name in an example is made a folder, which holds a tiny model."""
    folder = tmp_path_factory.mktemp("hub")
    for name in ("EleutherAI/pythia-70m", "HuggingFaceTB/SmolLM2-135M-Instruct"):
        chat_lm.hf_model.save_pretrained(folder / name)
        (chat_lm if "Instruct" in name else lm).tokenizer.save_pretrained(folder / name)
    save_tiny_text_encoder(folder / "sentence-transformers/all-MiniLM-L6-v2", width=384)
    return folder


@pytest.mark.filterwarnings("ignore::workbench.WorkbenchWarning")
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"probes": probes, "np": np, "pd": pd}
    if not name.startswith(("probes", "Sweep", "Transfer")):
        for owner in request.getfixturevalue("hub").iterdir():
            Path(owner.name).symlink_to(owner)
        fixtures = {"lm": "lm", "data": "toy", "model": "model", "audit": "audit"}
        names |= {key: request.getfixturevalue(fixture) for key, fixture in fixtures.items()}
        names["wb"] = wb
    test = doctest.DocTestParser().get_doctest(EXAMPLES[name], names, name, None, 0)
    for example in test.examples:
        compile(example.source, name, "single")
        is_skipped = example.options.get(doctest.SKIP, False)
        assert is_skipped == (name in NOT_RUN), "Make the example run, or list it in NOT_RUN."
    report = []
    runner = doctest.DocTestRunner(ShownOutputs(), verbose=False, optionflags=doctest.ELLIPSIS)
    assert not runner.run(test, out=report.append).failed, "".join(report)
