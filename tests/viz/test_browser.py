"""The explorers in real JupyterLab, on loopback, under a real mouse in headless Chromium."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
PATIENCE_S = 300
BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
BROWSER_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    # WebGL without a graphics card.
    "--enable-unsafe-swiftshader",
]
LAB_SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}


@contextmanager
def lab_server(folder):
    """Serve the folder with private settings, and give a function from a path to its address."""
    token, private = secrets.token_hex(16), folder / ".private"
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "IPYTHONDIR": str(private / "ipython")}
    for name in ("CONFIG", "DATA", "RUNTIME"):
        environment[f"JUPYTER_{name}_DIR"] = str(private / name)
    for name in ("SETTINGS", "WORKSPACES"):
        environment[f"JUPYTERLAB_{name}_DIR"] = str(private / name)
    for plugin, settings in LAB_SETTINGS.items():
        path = private / "SETTINGS" / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--ip=127.0.0.1", "--port=0"),
        f"--IdentityProvider.token={token}",
        f"--ServerApp.root_dir={folder}",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        *(["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ]
    log = private / "server.log"
    with log.open("w") as stream:
        server = subprocess.Popen(command, env=environment, stdout=stream, stderr=stream)
    try:
        deadline = time.monotonic() + PATIENCE_S
        while not (found := re.search(r"http://127\.0\.0\.1:[1-9]\d*(?=/)", log.read_text())):
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield lambda name: f"{found[0]}/lab/workspaces/{Path(name).stem}/tree/{name}?token={token}"
    finally:
        server.terminate()
        try:
            server.wait(60)
        except subprocess.TimeoutExpired:
            server.kill()


@contextmanager
def chromium():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if path is None:
        stop = pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip
        stop(f"None of {', '.join(BROWSERS)} is on the PATH.")
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=BROWSER_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


class Notebook:
    """A notebook that is open in a browser tab. `errors` collects the console's."""

    def __init__(self, browser, address, **options):
        self.page = browser.new_page(**{"viewport": {"width": 1280, "height": 1200}, **options})
        self.page.set_default_timeout(PATIENCE_S * 1000)
        self.errors = []
        self.page.on("pageerror", lambda error: self.errors.append(error.stack or str(error)))
        self.page.on("dialog", lambda dialog: (self.errors.append("dialog"), dialog.dismiss()))
        self.page.on("console", lambda own: own.type == "error" and self.errors.append(own.text))
        self.page.goto(address)
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, own]) => { await jupyterapp.commands.execute(name, own); }",
            [name, arguments],
        )

    def run(self, source):
        """Run the source in a new last cell, and give that cell."""
        place = self.page.evaluate(
            """source => {
                const notebook = jupyterapp.shell.currentWidget.content;
                notebook.model.sharedModel.addCell({cell_type: "code", source});
                notebook.deselectAll();
                return notebook.activeCellIndex = notebook.widgets.length - 1;
            }""",
            source,
        )
        self.command("notebook:run-cell")
        cell = self.page.locator(".jp-Notebook .jp-CodeCell").nth(place)
        expect(cell.locator(".jp-InputPrompt")).to_have_text(re.compile(r"\[\d+\]"))
        assert "Traceback" not in cell.text_content(), cell.text_content()
        return cell

    def value(self, expression):
        cell = self.run(f"import json; print(json.dumps({expression}))")
        return json.loads(cell.locator(".jp-OutputArea-output").inner_text())

    def explore(self, source):
        return Shown(self.page, self.run(source).locator(".wb-explorer.jupyter-widgets"))


class Shown:
    """An explorer on the page."""

    def __init__(self, page, box):
        self.page, self.box, self.plot = page, box, box.locator(".js-plotly-plot")
        self.until(
            "plot._fullData?.length && Math.abs(plot._fullLayout.width - plot.clientWidth) < 2"
        )

    def until(self, condition):
        self.page.wait_for_function(f"plot => {condition}", arg=self.plot.element_handle())

    def read(self, expression):
        return self.plot.evaluate(f"plot => {expression}")

    def card(self, title):
        return self.box.locator(".wb-card", has=self.page.locator("h4", has_text=title))

    def pick(self, control, **option):
        self.box.get_by_label(control, exact=True).select_option(**option)

    def pixels(self, places, panel=""):
        self.plot.evaluate("plot => plot.scrollIntoView({block: 'center'})")
        return self.plot.evaluate(
            """(plot, [places, panel]) => {
                const box = plot.getBoundingClientRect();
                const [across, up] = ["xaxis", "yaxis"].map(name => plot._fullLayout[name + panel]);
                return places.map(([x, y]) => [
                    box.left + across._offset + across.l2p(x), box.top + up._offset + up.l2p(y)
                ]);
            }""",
            [np.asarray(places, dtype=float).tolist(), panel],
        )

    def hover(self, place, panel=""):
        ((x, y),) = self.pixels([place], panel)
        self.page.mouse.move(x + 1, y)
        self.page.mouse.move(x, y)
        label = self.plot.locator(".hovertext")
        label.wait_for()
        return label

    def click(self, place, panel=""):
        self.hover(place, panel)
        self.page.mouse.down()
        self.page.mouse.up()

    def lasso(self, corners, panel=""):
        start, *others = self.pixels(corners, panel)
        self.page.mouse.move(*start)
        self.page.mouse.down()
        for corner in (*others, start):
            self.page.mouse.move(*corner, steps=3)
        self.page.mouse.up()


def new_notebook(folder, name):
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    cells = [nbformat.v4.new_code_cell("")]
    nbformat.write(
        nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), folder / name
    )
    return name


HOSTILE = "=<script>alert(1)</script> $a_b$ 5% %{x} é 中文"
SETUP = f"""
import warnings
from dataclasses import replace

import numpy as np

import probes
import workbench as wb
from tests import tiny

HOSTILE = {HOSTILE!r}
warnings.simplefilter("ignore", wb.WorkbenchWarning)
lm = tiny.tiny_lm(chat=True, max_position_embeddings=1024)
data = tiny.toy_examples(70).map(
    lambda own: replace(
        own,
        question=f"{{HOSTILE}} {{own.id}}",
        graph=wb.Graph.from_triples([*own.graph.triples, (own.group, "$r$", "<i>$n$ 中</i>")]),
        meta={{"$k$": ["$a$ <b>%{{x}}", "plain"][int(own.id[1:]) % 2]}},
    )
)


def embed(texts):
    return np.array([np.random.default_rng(list(own.encode())).normal(size=32) for own in texts])


def tokens(examples):
    return 1 + 0.01 * embed([own.graph._key for own in examples])


model = wb.wrap(tokens, train=data[:30], test=data[30:], lm=lm, text_encoder=embed)
"""


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with chromium() as browser, lab_server(folder) as address:
        notebook = Notebook(browser, address(new_notebook(folder, "explorers.ipynb")))
        notebook.run(SETUP)
        yield notebook, folder


@pytest.fixture
def notebook(session):
    notebook, _ = session
    notebook.errors.clear()
    yield notebook
    # anywidget says this when a busy machine takes 2 s to load a script, and then draws all the same.
    assert [own for own in notebook.errors if "Failed to initialize model" not in own] == []
    assert notebook.page.locator(".wb-error, .wb-explorer mjx-container").count() == 0
    # An exception in a widget's own handlers goes to JupyterLab's log.
    assert not "".join(notebook.page.locator(".jp-LogConsoleStatusItem").all_inner_texts())


def zoomed_points(shown):
    """Each question's place in the zoomed panel, as the browser has it."""
    points = shown.read(
        """plot.data.filter(own => own.xaxis === "x2" && own.hovertext).flatMap(
            own => own.hovertext.map((text, at) => [text, own.x[at], own.y[at]])
        )"""
    )
    return {re.search(r"中文 (e\d+)", text)[1]: (x, y) for text, x, y in points}


def loneliest(points):
    places = np.array(list(points.values()))
    gaps = np.sort(np.linalg.norm(places[:, None] - places, axis=2), axis=1)[:, 1]
    return list(points)[gaps.argmax()]


def test_tokens_answer_a_click_a_lasso_and_the_controls(notebook):
    notebook.run("audit = wb.audit(model, max_new_tokens=2)")
    shown = notebook.explore("explorer = wb.explore({HOSTILE: audit, 'other': audit}); explorer")
    expect(shown.box.get_by_label("Method").locator("option").first).to_have_text(HOSTILE)
    expect(shown.plot.locator(".legendtext")).to_have_text(["$a$ <b>%{x}", "plain"])
    expect(notebook.page.get_by_text("A static view").last).to_be_hidden()

    points = zoomed_points(shown)
    key = loneliest(points)
    expect(shown.hover(points[key], "2")).to_contain_text(f"{HOSTILE} {key}")
    shown.click(points[key], "2")
    opened = shown.card(f"Example {key}")
    expect(opened).to_contain_text(f"{HOSTILE} {key}")
    expect(opened.locator("svg")).to_contain_text("<i>$n$ 中</i>")
    expect(shown.card("Answer under")).to_contain_text("graph_swap")
    link = shown.card("Nearest").get_by_role("button").first
    neighbour = link.inner_text().split()[-1]
    link.click()
    expect(shown.card(f"Example {neighbour}")).to_be_visible()

    # Everything left of the widest gap near the middle, so that no point is on the line.
    xs = np.sort([x for x, _ in points.values()])[10:30]
    cut = xs[np.diff(xs).argmax() :][:2].mean()
    (left, _), (low, high) = (shown.read(f"plot._fullLayout.{own}axis2.range") for own in "xy")
    left, low, high = np.array([left, low, high]) + (high - low) * np.array([0.02, 0.02, -0.02])
    shown.lasso([(left, low), (left, high), (cut, high), (cut, low)], "2")
    inside = {key for key, (x, _) in points.items() if x < cut}
    expect(shown.card("Slice:")).to_contain_text(f"{len(inside)} of 40 examples")
    assert set(notebook.value("explorer.selection")) == inside
    shown.until("!plot.layout.selections?.length && !plot.data.some(own => own.selectedpoints)")

    shown.pick("Colour", label="gold-answer NLL (nats)")
    expect(shown.plot.locator(".cbtitle")).to_have_text("gold-answer NLL (nats)")
    assert zoomed_points(shown) == points
    assert set(notebook.value("explorer.selection")) == inside
    shown.box.get_by_role("button", name="Clear").click()
    expect(shown.card("All 40 examples")).to_be_visible()

    shown.box.get_by_label("Example").fill("<u>$nobody$")
    notebook.page.keyboard.press("Enter")
    expect(shown.box.get_by_role("alert")).to_contain_text("No example has the id '<u>$nobody$'")
    shown.pick("Method", label="other")
    expect(shown.box.get_by_role("alert")).to_have_count(0)


def test_a_large_map_takes_early_changes_a_click_and_a_zoom(notebook):
    shown = notebook.explore(
        "vectors = 1 + 0.001 * np.random.default_rng(0).normal(size=(20_000, 8))\n"
        "vectors[12_345, 0] += 0.02\n"
        "large = wb.explore(wb.geometry(vectors)); display(large); large.select(range(50));"
    )
    shown.until("plot.data.some(own => own.type === 'scattergl' && own.x.length === 19_950)")
    far = shown.read(
        """(own => [...own.x].map((x, at) => [x, own.y[at]]))(plot.data[1])
            .reduce((one, other) => Math.hypot(...one) > Math.hypot(...other) ? one : other)"""
    )
    shown.click(far, "2")
    expect(shown.box.get_by_label("Example")).to_have_value("12345")

    shown.plot.locator('[data-title="Zoom"]').click()
    start, end = shown.pixels([(-0.3, -0.3), (0.3, 0.3)])
    notebook.page.mouse.move(*start)
    notebook.page.mouse.down()
    notebook.page.mouse.move(*end, steps=3)
    notebook.page.mouse.up()
    shown.until("plot._fullLayout.xaxis.range[1] < 0.5")
    assert notebook.value("large.figure.layout.xaxis.range") == pytest.approx([-0.3, 0.3], abs=0.05)
    shown.plot.locator('[data-title="Autoscale"]').click()
    shown.until("Math.abs(plot._fullLayout.xaxis.range[1] - 1.1) < 0.01")
    assert notebook.value("large.figure.layout.xaxis.range") == [-1.1, 1.1]


def test_dragging_the_residual_and_dropping_the_text_move_the_bars(notebook):
    shown = notebook.explore("live = wb.explore(model, candidates=['$5 <b>or $6']); live")
    expect(shown.box.get_by_label("Example").locator("option").first).to_contain_text(HOSTILE)
    expect(shown.plot.locator(".ytick").last).to_have_text("$5 <b>or $6")
    assert shown.read("plot.data[0].x[0] === plot.data[1].x[0]")
    shown.box.locator(".noUi-handle").drag_to(shown.box.locator(".widget-readout"))
    expect(shown.box.locator(".widget-readout")).to_have_text("1000")
    scaled = notebook.value("wb.explore(model, residual=1000).table['probability'][0]")
    shown.until(f"Math.abs(plot.data[0].x[0] / {scaled} - 1) < 1e-3")
    assert shown.read("plot.data[1].x[0]") != pytest.approx(scaled, rel=1e-2, abs=0)
    shown.box.get_by_label("Graph text in the prompt").uncheck()
    expect(shown.card("Graph behind")).to_contain_text("no graph text")
    shown.until(f"Math.abs(plot.data[0].x[0] / {scaled} - 1) > 1e-2")


def test_a_probes_cell_opens(notebook):
    shown = notebook.explore(
        "sites = {name: embed([name + own.id for own in data]) for name in ('a', 'b', '$c$ <i>')}\n"
        "labels = [own.meta['$k$'] for own in data]\n"
        "sweep = probes.sweep(sites, labels, permutations=0)\n"
        "wb.explore({'first': sweep, '$t$ <b>': sweep})"
    )
    expect(shown.plot.locator(".xtick").last).to_have_text("$c$ <i>")
    shown.click((2, 1))
    expect(shown.card("$t$ <b> at $c$ <i>")).to_contain_text("selectivity")
    expect(shown.card("Confusions")).to_contain_text("$a$ <b>%{x}")


def test_adapters_show_their_passages_and_their_pks(notebook):
    shown = notebook.explore(
        "passages = [wb.Passage(f'p{n}', f'{HOSTILE} number {n}', title='$t$ %{z}') for n in range(3)]\n"
        "bank = wb.parameterize(lm, passages, steps=1)\n"
        "wb.explore(wb.adapter_similarity(bank, text_encoder=None))"
    )
    expect(shown.hover((1, 2))).to_contain_text(f"$t$ %{{z}}: {HOSTILE[:40]}")
    shown.click((1, 2))
    expect(shown.box.locator(".wb-passage")).to_have_text([f"{HOSTILE} number {n}" for n in (2, 1)])

    shown = notebook.explore(
        "adapters = [bank['p0'], bank['p1']]\n"
        "wb.explore(wb.pks(lm, ['a', HOSTILE], [' cat', '$<$'], adapters=adapters))"
    )
    shown.pick("Example", index=1)
    expect(shown.card("Prompt and response")).to_contain_text(HOSTILE)
    expect(shown.plot.locator(".ytick")).to_have_text(["'$'", "'<'", "'$'"])
    # The longer response makes the figure taller, and it must still follow the page's width.
    shown.until("plot._fullLayout.height === 286")
    width = shown.read("plot._fullLayout.width")
    notebook.command("application:toggle-left-area")
    shown.until(
        f"Math.abs(plot._fullLayout.width - plot.clientWidth) < 2 && Math.abs(plot.clientWidth - {width}) > 50"
    )


def test_a_saved_notebook_shows_the_figure_without_a_kernel(notebook, session):
    notebook.explore("wb.explore(wb.geometry(tokens(data)), example=3)")
    notebook.command("docmanager:save")
    saved = nbformat.read(session[1] / "explorers.ipynb", as_version=4)
    saved.cells = saved.cells[-1:]
    page = notebook.page.context.browser.new_page()
    page.route("**", lambda route: route.abort())
    page.set_content(HTMLExporter(template_name="basic").from_notebook_node(saved)[0])
    expect(page.get_by_text("Nearest neighbours")).to_be_visible()
    page.wait_for_function("document.querySelector('.wb-canvas img')?.naturalWidth > 500")
    page.close()
