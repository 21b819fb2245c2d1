"""The explorers and progress bars in real JupyterLab. No error in the browser's console may pass.

The last test throttles the CPU 2 times, for one start. Its long form throttles it 8 times:

    WORKBENCH_STARTS=10 pytest -s tests/viz/test_browser.py -k slow_page
"""

import os
import re

import nbformat
import numpy as np
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

from tests.viz import slow_page
from tests.viz.lab import HOSTILE, ROOT, SETUP, Notebook, Shown, chromium, lab_server, new_notebook
from tests.viz.overlap import text_faults

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with chromium() as browser, lab_server(folder) as address:
        yield browser, address, folder


@pytest.fixture(scope="module")
def session(lab):
    browser, address, folder = lab
    notebook = Notebook(browser, address(new_notebook(folder, "explorers.ipynb")))
    notebook.run(SETUP)
    return notebook, folder


@pytest.fixture
def notebook(session):
    notebook, _ = session
    notebook.errors.clear()
    yield notebook
    assert notebook.errors == []
    assert notebook.page.locator(".wb-error, .wb-explorer mjx-container").count() == 0
    # An exception in a widget's own handlers goes to JupyterLab's log.
    assert not "".join(notebook.page.locator(".jp-LogConsoleStatusItem").all_inner_texts())


def zoomed_points(shown):
    """Each question's place in the zoomed panel, as the browser has it."""
    texts, places = shown.points("2")
    return {text.split()[-1]: tuple(place) for text, place in zip(texts, places, strict=True)}


def loneliest(points):
    places = np.array(list(points.values()))
    gaps = np.sort(np.linalg.norm(places[:, None] - places, axis=2), axis=1)[:, 1]
    return list(points)[gaps.argmax()]


def test_tokens_answer_a_click_a_lasso_and_the_controls(notebook):
    notebook.run("audit = wb.audit(model, max_new_tokens=2)")
    shown = notebook.explore("explorer = wb.explore({HOSTILE: audit, 'other': audit}); explorer")
    expect(shown.box.get_by_label("Method").locator("option").first).to_have_text(HOSTILE)
    expect(shown.key).to_have_text(["$a$ <b>%{x}", "plain"])
    expect(notebook.page.get_by_text("A static view").last).to_be_hidden()

    points = zoomed_points(shown)
    key = loneliest(points)
    expect(shown.hover(points[key], "2")).to_contain_text(f"{HOSTILE} {key}")
    shown.click(points[key], "2")
    opened = shown.card(f"Example {key}")
    expect(opened).to_contain_text(f"{HOSTILE} {key}")
    expect(opened.locator("svg")).to_contain_text("<i>$n$ 中</i>")
    expect(shown.card("Answer under")).to_contain_text("another graph")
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

    shown.key.first.click()
    expect(shown.key.first).to_have_attribute("aria-pressed", "false")
    shown.lasso([(left, low), (left, high), (cut, high), (cut, low)], "2")
    inside = {key for key in inside if int(key[1:]) % 2}
    expect(shown.card("Slice:")).to_contain_text(f"{len(inside)} of 40 examples")

    shown.pick("Colour", label="gold-answer NLL (nats)")
    expect(shown.box.locator(".wb-scale-title")).to_have_text("gold-answer NLL (nats)")
    assert zoomed_points(shown) == points
    assert set(notebook.value("explorer.selection")) == inside
    shown.box.get_by_role("button", name="Clear").click()
    expect(shown.card("All 40 examples")).to_be_visible()

    shown.box.get_by_label("Example").fill("<u>$nobody$")
    notebook.page.keyboard.press("Enter")
    expect(shown.box.get_by_role("alert")).to_contain_text("No example has the id '<u>$nobody$'")
    # By the keyboard, where JupyterLab has its own uses for the arrows and for letters.
    shown.box.get_by_label("Method").press("ArrowDown")
    expect(shown.box.get_by_label("Method")).to_have_value("other")
    expect(shown.box.get_by_role("alert")).to_have_count(0)
    assert shown.plot.locator('[data-title^="Share"]').count() == 0


def test_a_large_map_takes_early_changes_a_click_and_a_zoom(notebook):
    shown = notebook.explore(
        "vectors = 1 + 0.001 * np.random.default_rng(0).normal(size=(20_000, 8))\n"
        "vectors[12_345, 0] += 0.02\n"
        "large = wb.explore(wb.geometry(vectors)); display(large); large.select(range(50));"
    )
    expect(shown.card("Slice: 50 of 20,000")).to_be_visible()
    far = shown.points("2")[1][12_345]
    assert shown.painted(far, "2")[3] > 0 == shown.painted(0.7 * far, "2")[3]
    expect(shown.hover(far, "2")).to_contain_text("example 12345")
    shown.click(far, "2")
    expect(shown.box.get_by_label("Example")).to_have_value("12345")

    def drag(tool, start, end, panel=""):
        shown.plot.locator(f'[data-title="{tool}"]').click()
        start, end = shown.pixels([start, end], panel)
        notebook.page.mouse.move(*start)
        notebook.page.mouse.down()
        notebook.page.mouse.move(*end, steps=3)
        notebook.page.mouse.up()

    drag("Box Select", 0.7 * far - (0, 0.002), 1.02 * far + (0, 0.002), "2")
    expect(shown.card("Slice: 1 of 20,000")).to_be_visible()
    drag("Pan", (0, 0), (0.5, 0))
    shown.until("plot._fullLayout.xaxis.range[1] < 0.7")
    shown.settle()
    assert shown.painted((0, 0))[3] > 0 == shown.painted((-0.5, 0))[3]
    drag("Zoom", (-0.3, -0.3), (0.3, 0.3))
    shown.until("plot._fullLayout.xaxis.range[1] < 0.5")
    shown.settle()
    shown.box.get_by_label("Example").fill("7")
    notebook.page.keyboard.press("Enter")
    shown.settle()
    assert shown.read("plot._fullLayout.xaxis.range") == pytest.approx([-0.3, 0.3], abs=0.05)
    assert notebook.value("large.figure.layout.xaxis.range") == pytest.approx([-0.3, 0.3], abs=0.05)
    shown.plot.locator('[data-title="Autoscale"]').click()
    shown.until("Math.abs(plot._fullLayout.xaxis.range[1] - 1.1) < 0.01")
    assert notebook.value("large.figure.layout.xaxis.range") == [-1.1, 1.1]

    notebook.run("large.update(selection=None, color=np.repeat(['blue', 'red'], 10_000))")
    shown.box.scroll_into_view_if_needed()
    expect(shown.key).to_have_count(2)
    # The classes' colours have no red and no blue, and 213 and 178 of the other.
    red, _, blue, _ = shown.painted((0, 0), "2", reach=15)
    assert (red / 213, blue / 178) == pytest.approx((0.5, 0.5), abs=0.1)


def test_dragging_the_residual_and_dropping_the_text_move_the_bars(notebook):
    shown = notebook.explore("live = wb.explore(model, candidates=['$5 <b>or $6']); live")
    expect(shown.box.get_by_label("Example").locator("option").first).to_contain_text(HOSTILE)
    expect(shown.plot.locator(".ytick").last).to_have_text("$5 <b>or $6")
    assert shown.read("plot._fullData[0].x[0] === plot._fullData[1].x[0]")
    shown.box.get_by_role("slider").drag_to(shown.box.locator("output"))
    expect(shown.box.locator("output")).to_have_text("1000")
    scaled = notebook.value("wb.explore(model, residual=1000).table['probability'][0]")
    shown.until(f"Math.abs(plot._fullData[0].x[0] / {scaled} - 1) < 1e-3")
    assert shown.read("plot._fullData[1].x[0]") != pytest.approx(scaled, rel=1e-2, abs=0)
    shown.box.get_by_label("Graph text in the prompt").uncheck()
    expect(shown.card("Graph behind")).to_contain_text("no graph text")
    shown.until(f"Math.abs(plot._fullData[0].x[0] / {scaled} - 1) > 1e-2")


def test_the_graph_is_edited_by_mouse_and_by_keyboard(notebook):
    shown = notebook.explore(
        "import pandas as pd\n"
        "def last_word_on_colour(rows):\n"
        "    said = [row.evidence.partition('colour ')[2].split(';')[0] for row in rows]\n"
        "    return pd.DataFrame({'output': said, 'nll': 1.0})\n"
        "reader = wb.wrap(tokens, train=data[:30], test=data[30:], lm=lm,\n"
        "                 answer=last_word_on_colour, text_encoder=embed)\n"
        "edited = wb.explore(reader); edited"
    )
    gold = notebook.value("data[30].answers[0]")
    cells = notebook.page.evaluate("jupyterapp.shell.currentWidget.content.widgets.length")
    keyboard, finding = notebook.page.keyboard, shown.box.locator(".wb-finding")
    field, new_name = shown.box.get_by_label("New name"), shown.box.locator(".wb-graph .wb-new")
    node = shown.box.get_by_role("button", name=f"Edit the node “{gold}”")
    expect(shown.card("Nearest words")).to_contain_text("Chance is")

    node.locator("circle").click()
    expect(field).to_be_focused()
    suggestion = shown.box.locator(".wb-form .wb-link").first
    other = suggestion.inner_text()
    suggestion.click()
    expect(finding).to_contain_text("Kept the old answer.")
    expect(new_name).to_have_text(other)
    shown.box.get_by_role("radio", name="the text").check()
    expect(finding).to_have_text(f"Followed the edit. The output now names “{other}”.")
    expect(shown.key).to_have_text(["after the edit", "before the edit"])

    field.fill("")
    keyboard.type("<b>dd $x$")
    keyboard.press("Enter")
    expect(new_name).to_have_text("<b>dd $x$")
    expect(shown.box.locator(".wb-figures b")).to_have_text([gold, "<b>dd $x$"])
    shown.box.get_by_role("button", name="Undo").press("Enter")
    expect(finding).to_have_count(0)
    expect(node).to_be_focused()

    # Relations come just before the nodes, of which the answer is the second.
    keyboard.press("Shift+Tab")
    keyboard.press("Shift+Tab")
    expect(shown.box.get_by_role("button", name="Edit the relation “$r$”")).to_be_focused()
    keyboard.press(" ")
    expect(field).to_be_focused()
    keyboard.type("size")
    keyboard.press("Enter")
    expect(new_name).to_have_text("size")
    expect(finding).to_contain_text("Kept the old answer.")

    shown.pick("Example", index=1)
    expect(shown.card("Example e31")).to_be_visible()
    expect(shown.box.locator(".wb-picked, .wb-form, .wb-finding")).to_have_count(0)
    assert notebook.page.evaluate("jupyterapp.shell.currentWidget.content.widgets.length") == cells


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


def test_a_cache_answers_its_slider_a_lasso_a_search_and_a_click_on_the_curve(notebook):
    shown = notebook.explore(
        "import pandas as pd\n"
        "truth = np.arange(60) % 2\n"
        "arrays = np.random.default_rng(0).normal(size=(60, 3, 8))\n"
        "arrays[:, 2, 0] += 30 * truth\n"
        "texts = [f'{HOSTILE} row {n}' for n in range(60)]\n"
        "cache = wb.as_cache(arrays, labels=pd.DataFrame({'text': texts, 'label': truth}))\n"
        "rows = wb.explore(cache, layer=0); rows"
    )
    heading = shown.box.locator(".wb-heading")
    shown.box.get_by_role("slider").press("End")
    expect(heading).to_contain_text("at layer.2")
    shown.settle()
    points = notebook.value("rows.table.set_index('id')[['map_x', 'map_y']].T.to_dict('list')")
    key = loneliest(points)
    expect(shown.hover(points[key])).to_contain_text(f"{HOSTILE} row {key}")

    # The first row is a false one, and always lies on the right.
    (_, right), (low, high) = (shown.read(f"plot._fullLayout.{own}axis.range") for own in "xy")
    right, low, high = right - 0.1, low + (high - low) / 100, high - (high - low) / 100
    shown.lasso([(0, low), (0, high), (right, high), (right, low)])
    expect(shown.card("30 of 60 rows")).to_contain_text("label: 0: 30.")
    shown.box.get_by_label("Search").fill("row 4")
    notebook.page.keyboard.press("Enter")
    expect(shown.card("6 of 60 rows")).to_contain_text(f"{HOSTILE} row 42")

    shown.pick("Horizontal axis", label="probe for the colour")
    expect(shown.plot.locator(".xtitle")).to_have_text("held-out score of a probe for label")
    shown.box.get_by_label("Probe every layer").check()
    expect(shown.card("Probe at this layer")).to_contain_text("1.0")
    shown.settle()
    curve = shown.read("[...plot._fullData.find(own => own.meta === 'curve').y]")
    expect(shown.hover((1, curve[1]), "2")).to_have_text(re.compile(r"layer 1: .* \[.*, .*\]"))
    shown.click((1, curve[1]), "2")
    expect(heading).to_contain_text("at layer.1")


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
    shown.until("Math.round(plot._fullLayout.yaxis._length) === 186")
    width = shown.read("plot._fullLayout.width")
    notebook.command("application:toggle-left-area")
    shown.until(
        f"Math.abs(plot._fullLayout.width - plot.clientWidth) < 2 && Math.abs(plot.clientWidth - {width}) > 50"
    )


STORED = f"""
import pandas as pd

stored = {str(ROOT / "artifacts/audits")!r}
audits = {{name: wb.load_audit(f"{{stored}}/{{name}}") for name in ("with-text", "countries")}}
ids = audits["with-text"].examples.ids
films = [(f"The Film Number {{n}}", "starred_actors", f"Wilma Actor {{n % 5}}") for n in range(14)]
crowded = [replace(data[30], graph=wb.Graph.from_triples(films)), data[31]]
noise = np.random.default_rng(0).normal(size=(90, 24, 4))
sites = {{f"blocks.{{layer}}.hook_resid_post": noise[:, layer] for layer in range(24)}}
kinds = [f"a long name for the kind number {{row % 3}}" for row in range(90)]
columns = {{"text": [f"Statement {{row}} is about this long." for row in range(90)], "kind": kinds}}
"""
FITTED = {
    "tokens": "audits['with-text'], example=ids[3], selection=ids[:60]",
    "collapsed": "wb.geometry(1 + 1e-6 * noise[:, 0]), example=3",
    "live": "model, data=crowded, candidates=['a long candidate answer of many words'], edit={'node': 1, 'to': 'x'}",
    "cache": "wb.as_cache(sites, labels=pd.DataFrame(columns)), curve=True",
    "sweeps": "dict.fromkeys(['kind', 'a long name of a target'], probes.sweep(sites, kinds, permutations=0))",
    "similarity": "audits['countries']",
    "pks": "audits['countries'], part='pks'",
}


@pytest.fixture
def resized(notebook):
    """Gives the window a width. It is so high that all of an explorer is in sight."""
    size = notebook.page.viewport_size

    def resize(shown, width):
        notebook.page.set_viewport_size({"width": width, "height": 4000})
        notebook.page.wait_for_function(f"document.querySelector('#main').clientWidth === {width}")
        # JupyterLab lays its panels out in a later frame.
        notebook.page.evaluate("() => new Promise(done => setTimeout(done, 300))")
        shown.box.evaluate("box => box.scrollIntoView()")
        shown.until("plot._fullLayout.width === plot.clientWidth")

    if notebook.page.evaluate("!jupyterapp.shell.leftCollapsed"):
        notebook.command("application:toggle-left-area")
    yield resize
    notebook.page.set_viewport_size(size)


def test_every_explorer_fits_a_phone_a_narrow_window_and_a_wide_one(notebook, resized):
    notebook.run(STORED)
    faults = {}
    for name, arguments in FITTED.items():
        shown = notebook.explore(f"wb.explore({arguments})")
        shown.box.evaluate("(box, name) => { box.id = name; }", name)
        for width in (390, 800, 1280):
            resized(shown, width)
            found = text_faults(notebook.page, f"#{name}")
            if shown.stage.evaluate("stage => stage.scrollWidth > stage.clientWidth + 1"):
                found.append("It is wider than its cell.")
            if shown.read("plot._fullLayout.xaxis._length") < 100:
                found.append("The panel is under 100 pixels wide.")
            faults |= {(name, width): found} if found else {}
        notebook.command("notebook:clear-cell-output")
    assert faults == {}


def test_a_map_follows_the_dark_theme(notebook):
    shown = notebook.explore("wb.explore(wb.geometry(tokens(data)), example=3)")
    title, canvas = shown.plot.locator(".xtitle"), shown.box.locator(".wb-canvas")
    expect(title).to_have_css("fill", "rgb(0, 0, 0)")
    notebook.change_theme("JupyterLab Dark")
    try:
        expect(title).to_have_css("fill", "rgb(255, 255, 255)")
        expect(canvas).to_have_css("background-color", "rgb(17, 17, 17)")
    finally:
        notebook.change_theme("JupyterLab Light")
    expect(title).to_have_css("fill", "rgb(0, 0, 0)")


def test_a_swipe_leaves_a_figure_alone_and_a_tap_opens_a_point(notebook):
    def touch(*places):
        for kind, at in zip(["Start", *["Move"] * len(places)], places, strict=False):
            event = {"type": f"touch{kind}", "touchPoints": [{"x": at[0], "y": at[1]}]}
            notebook.devtools.send("Input.dispatchTouchEvent", event)
        notebook.devtools.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    shown = notebook.explore("touched = wb.explore(wb.geometry(tokens(data))); touched")
    places = shown.points("2")[1]
    row = loneliest(dict(enumerate(places)))
    touch(*shown.pixels([places[row]], "2"))
    expect(shown.box.get_by_label("Example")).to_have_value(str(row))

    shown.plot.locator('[data-title="Zoom"]').click()
    # Choosing a tool hands it one swipe, and no more.
    touch(*shown.pixels(np.linspace((-0.5, -0.5), (0.5, 0.5), 5)))
    shown.until("plot._fullLayout.xaxis.range[1] < 0.6")
    shown.settle()
    before = shown.read("plot._fullLayout.xaxis.range")
    touch(*shown.pixels(np.linspace((-0.3, -0.3), (0.3, 0.3), 5)))
    assert notebook.value("touched.figure.layout.xaxis.range") == pytest.approx(before)
    assert shown.read("plot._fullLayout.xaxis.range") == before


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


def test_controls_wait_visibly_for_a_busy_kernel_and_none_is_lost(notebook, session):
    shown = notebook.explore(
        "both = wb.explore({n: wb.geometry(tokens(data[:n])) for n in (20, 30)}); both"
    )
    notebook.start(
        "import pathlib, time\n"
        "print('started')\n"
        "while not pathlib.Path('finish').exists(): time.sleep(0.05)"
    ).locator(".jp-OutputArea-output").wait_for()
    try:
        shown.pick("Method", label="30")
        for key in ("3", "25"):
            shown.box.get_by_label("Example").fill(key)
            notebook.page.keyboard.press("Enter")
        expect(shown.box.get_by_text("Waiting for the kernel")).to_have_css("opacity", "1")
        expect(shown.box.locator(".wb-waiting")).to_have_count(2)
        expect(shown.box.locator(".wb-canvas")).to_have_css("opacity", "0.45")
        expect(shown.box.locator(".wb-heading")).to_contain_text("20 of width")
    finally:
        (session[1] / "finish").touch()
    shown.settle()
    expect(shown.box.locator(".wb-heading")).to_contain_text("30 of width")
    expect(shown.box.get_by_label("Example")).to_have_value("25")
    expect(shown.box.locator(".wb-waiting")).to_have_count(0)

    second = notebook.explore("both")
    expect(second.box.get_by_label("Example")).to_have_value("25")
    second.pick("Method", label="20")
    shown.box.scroll_into_view_if_needed()
    expect(shown.box.locator(".wb-heading")).to_contain_text("20 of width")
    expect(shown.box.get_by_label("Method")).to_have_value("20")


def test_a_saved_notebook_reopens_clean_with_a_fresh_kernel(lab):
    browser, address, folder = lab
    notebook = Notebook(browser, address(new_notebook(folder, "saved.ipynb")))
    bar = notebook.start(
        "import os, time, numpy as np, workbench as wb\n"
        "from workbench.core.progress import progress_bar\n"
        "os.environ['WORKBENCH_QUIET'] = '0'\n"
        "with progress_bar(2, 'Outer', 'x') as outer, progress_bar(2, 'Inner', 'x') as inner:\n"
        "    time.sleep(1.1); outer.update(); inner.update()\n"
        "    while not os.path.exists('bars seen'): time.sleep(0.05)"
    ).locator(".jp-Cell-outputArea")
    expect(bar).to_contain_text(re.compile(r"Outer: +50%.*Inner: +50%", re.DOTALL))
    (folder / "bars seen").touch()
    notebook.explore("wb.explore(wb.geometry(np.eye(9)), example=3)")
    expect(bar).to_have_text("")
    assert notebook.errors == []

    notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    notebook.save_and_reload()
    assert (folder / "saved.ipynb").stat().st_size < 300_000
    complaint = notebook.page.get_by_text("Error displaying widget")
    expect(complaint).to_have_count(1)
    expect(complaint).to_be_hidden()
    expect(notebook.cell(2).get_by_alt_text("The figure of this view")).to_be_visible()
    # JupyterLab logs this for any widget of an earlier kernel. Here that is the explorer alone.
    assert {error.splitlines()[0] for error in notebook.errors} == {"Error: widget model not found"}
    notebook.close()


def test_an_explorer_survives_a_reload_in_which_timers_run_late(lab):
    browser, address, folder = lab
    notebook = Notebook(browser, address(new_notebook(folder, "late.ipynb")))
    notebook.explore(
        "import numpy as np, workbench as wb\n"
        "wb.explore({n: wb.geometry(np.eye(n)) for n in (5, 6, 7)})"
    ).pick("Method", label="6")
    box = notebook.cell(1).locator(".wb-explorer.jupyter-widgets")
    expect(box.locator(".wb-heading")).to_contain_text("6 of width")

    notebook.page.add_init_script(slow_page.LATE_TIMERS)
    notebook.save_and_reload()
    notebook.page.wait_for_function("window.lateTimersHaveRun")
    shown = Shown(notebook.page, slow_page.live_explorer(notebook, 1))
    expect(box.locator(".wb-heading")).to_contain_text("6 of width")
    shown.pick("Method", label="7")
    expect(box.locator(".wb-heading")).to_contain_text("7 of width")
    assert notebook.errors == []
    notebook.close()


def test_every_explorer_draws_and_follows_its_controls_on_a_slow_page(lab):
    starts = os.environ.get("WORKBENCH_STARTS")
    slowdown = 8 if starts else 2
    failures = [slow_page.run(*lab, start, slowdown) for start in range(int(starts or 1))]
    assert not any(failures), failures
