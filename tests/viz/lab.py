"""Real JupyterLab, on loopback, under a real mouse in headless Chromium."""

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
from playwright.sync_api import expect, sync_playwright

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

    def __init__(self, browser, address, *, slowdown=1, **options):
        self.page = browser.new_page(**{"viewport": {"width": 1280, "height": 1200}, **options})
        self.page.set_default_timeout(PATIENCE_S * 1000)
        self.errors = []
        self.page.on("pageerror", lambda error: self.errors.append(error.stack or str(error)))
        self.page.on("dialog", self._answer)
        self.page.on("console", lambda own: own.type == "error" and self.errors.append(own.text))
        self.devtools = self.page.context.new_cdp_session(self.page)
        self.slowdown = slowdown
        self._load(lambda: self.page.goto(address, wait_until="commit"))

    def _answer(self, dialog):
        """JupyterLab may ask before a reload. Any other dialog comes from a script in the data."""
        if dialog.type != "beforeunload":
            self.errors.append(f"dialog: {dialog.message}")
        dialog.accept()

    def save_and_reload(self):
        self.command("docmanager:save")
        self._load(lambda: self.page.reload(wait_until="commit"))

    def close(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")
        self.page.close()

    def _load(self, navigate):
        """The CPU is slowed once the page calls its kernel, which is before any widget can start.

        JupyterLab's own start would otherwise take minutes.
        """
        self.devtools.send("Emulation.setCPUThrottlingRate", {"rate": 1})
        with self.page.expect_websocket(lambda socket: "/api/kernels/" in socket.url):
            navigate()
        self.devtools.send("Emulation.setCPUThrottlingRate", {"rate": self.slowdown})
        self.page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'",
            polling=200,
        )
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([name, own]) => { await jupyterapp.commands.execute(name, own); }",
            [name, arguments],
        )

    def change_theme(self, name):
        """Until a theme has loaded, JupyterLab ignores a request for the one that it is leaving."""
        self.command("apputils:change-theme", theme=name)
        expect(self.page.locator("body")).to_have_attribute("data-jp-theme-name", name)
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def start(self, source):
        """Start the source in a new last cell, and give that cell."""
        place = self.page.evaluate(
            """source => {
                const notebook = jupyterapp.shell.currentWidget.content;
                notebook.model.sharedModel.addCell({cell_type: "code", source});
                notebook.deselectAll();
                return notebook.activeCellIndex = notebook.widgets.length - 1;
            }""",
            source,
        )
        self.page.evaluate("() => { jupyterapp.commands.execute('notebook:run-cell'); }")
        return self.cell(place)

    def cell(self, place):
        """Scroll to the cell, since JupyterLab lays out only those in sight."""
        self.page.evaluate(
            "place => jupyterapp.shell.currentWidget.content.scrollToItem(place, 'start')", place
        )
        return self.page.locator(f'.jp-Notebook .jp-Cell[data-windowed-list-index="{place}"]')

    def run(self, source):
        cell = self.start(source)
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
        self.stage, self.key = box.locator(".wb-stage"), box.locator(".wb-series")
        box.scroll_into_view_if_needed()
        self.until(
            "plot._fullData?.length && Math.abs(plot._fullLayout.width - plot.clientWidth) < 2"
        )

    def until(self, condition):
        self.page.wait_for_function(f"plot => {condition}", arg=self.plot.element_handle())

    def settle(self):
        """Wait until the kernel has answered every gesture."""
        expect(self.stage).to_have_attribute("aria-busy", "false")

    def read(self, expression):
        return self.plot.evaluate(f"plot => {expression}")

    def points(self, panel=""):
        """A map's texts and places, as the browser has them."""
        texts, places = self.stage.evaluate(
            "({layer: {bulk}}, panel) => [bulk.texts, [...bulk[`places${panel}`]]]", panel
        )
        return texts, np.reshape(places, (-1, 2))

    def painted(self, place, panel="", reach=3):
        """The mean red, green, blue and opacity of a map's points around that place."""
        return self.box.locator(".wb-points").evaluate(
            """(canvas, [[x, y], reach]) => {
                const box = canvas.getBoundingClientRect(), scale = canvas.width / box.width;
                const area = [x - box.left - reach, y - box.top - reach, 2 * reach, 2 * reach];
                const {data} = canvas.getContext("2d").getImageData(...area.map(at => at * scale));
                const sums = [0, 0, 0, 0];
                data.forEach((value, at) => sums[at % 4] += 4 * value / data.length);
                return sums;
            }""",
            [self.pixels([place], panel)[0], reach],
        )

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
        label = self.box.get_by_role("tooltip")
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


def new_notebook(folder, name, sources=("",)):
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    cells = [nbformat.v4.new_code_cell(source) for source in sources]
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
