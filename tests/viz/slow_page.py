"""Ways to slow a page, and one start of every explorer on such a page: Run All, then a reload."""

import json

from playwright.sync_api import Error, expect

from tests.viz.lab import ROOT, SETUP, Notebook, new_notebook

# The page freezes for over 2 s whenever it is about to load a widget's script, as a busy one may.
FREEZE = """(() => {
    const create = URL.createObjectURL;
    URL.createObjectURL = (blob) => {
        const end = performance.now() + (blob.type === "text/javascript" ? 2100 : 0);
        while (performance.now() < end);
        return create(blob);
    };
})()"""
# A busy page may handle messages while its timers are overdue. Here no timer runs from JupyterLab's
# first look for a widget until 3 s after the kernel has sent them all. Then they run, in order.
LATE_TIMERS = """(() => {
    const [set, clear, send] = [setTimeout, clearTimeout, WebSocket.prototype.send];
    const overdue = new Map();
    let holding = false;
    window.setTimeout = (callback, delay, ...rest) => {
        holding ||= !window.lateTimersHaveRun && new Error().stack.includes("get_model");
        const run = () => callback(...rest);
        const id = set(() => holding ? overdue.set(id, run) : run(), delay);
        return id;
    };
    window.clearTimeout = (id) => (overdue.delete(id), clear(id));
    const release = async () => {
        for (const [id, run] of overdue) {
            overdue.delete(id);
            run();
            await new Promise((resolve) => set(resolve));
        }
        [holding, window.lateTimersHaveRun] = [false, true];
    };
    // The page closes the comm on which it asked for the widgets once it has them.
    WebSocket.prototype.send = function (message) {
        const text = typeof message === "string" ? message : new TextDecoder().decode(message);
        if (holding && text.includes('"comm_close"')) set(release, 3000);
        send.call(this, message);
    };
})()"""
# Each result, a control's label and its setting, and the three values that it goes through.
EXPLORERS = {
    "tokens": ("audits", "Method", "method", "list(audits)"),
    "live": ("model", "Example", "example", "model.splits.test.ids"),
    "sweeps": ("sweep", "Site", "site", "list(sites)"),
    "similarity": ("parametric.similarity", "Column", "second", "parametric.similarity.ids"),
    "cache": ("cache", "Site", "kind", "list(sites)"),
    "pks": ("parametric.pks", "Example", "example", "parametric.pks.ids"),
}
RESULTS = f"""
import json

stored = {str(ROOT / "artifacts/audits")!r}
audits = {{name: wb.load_audit(f"{{stored}}/{{name}}") for name in ("with-text", "without-text", "age")}}
parametric = wb.load_audit(f"{{stored}}/countries")
sites = {{name: embed([name + own.id for own in data]) for name in "abc"}}
sweep = probes.sweep(sites, [own.meta["$k$"] for own in data], permutations=0)
cache = wb.as_cache(sites)


def expected(result, setting, value):
    explorer = wb.explore(result, **{{setting: value}})
    traces = [trace.to_plotly_json() for trace in explorer._adjusted(marked=True).data]
    numbers = [trace[name] for trace in traces for name in "xyz" if name in trace]
    total = sum(np.nansum(np.abs(np.array(own, float)) ** 0.1) for own in numbers)
    verdict = result[value].verdict.label if setting == "method" else ""
    return {{"value": value, "total": total, "verdict": verdict}}


views = {{
    name: [expected(eval(result), setting, value) for value in eval(values)[:3]]
    for name, (result, _, setting, values) in {EXPLORERS!r}.items()
}}
with open("views.json", "w") as file:
    json.dump(views, file)
"""
# True once the plot has marks, and the numbers behind them add up to the kernel's total.
# Their tenth roots are added, so that tiny probabilities count too.
DRAWN = """([box, total]) => {
    const plot = box.querySelector(".js-plotly-plot");
    const {layer} = box.querySelector(".wb-stage") ?? {};
    if (!plot?.querySelector(".point, .hm image") && !layer?.points) return false;
    const sum = (own) => typeof own === "number" ? Math.abs(own) ** 0.1 || 0
        : Array.from(own ?? [], sum).reduce((one, other) => one + other, 0);
    const given = (trace) => [..."xyz"].filter((name) => name in plot.data[trace.index]);
    const shown = sum(plot._fullData.map((trace) => given(trace).map((name) => trace[name])))
        + sum(layer.panels.map(({places}) => places));
    return Math.abs(shown / total - 1) < 1e-7;
}"""


def run(browser, address, folder, start, slowdown):
    """With a new page and a new kernel. Prints each explorer's outcome, and gives the failures."""
    # The first value is set after the explorer is displayed, while the page may still be loading.
    cells = [
        f"shown = wb.explore({result}, {setting}=views[{name!r}][2]['value']); display(shown)\n"
        f"shown.update({setting}=views[{name!r}][0]['value'])"
        for name, (result, _, setting, _) in EXPLORERS.items()
    ]
    name = new_notebook(folder, f"start-{start}.ipynb", [SETUP + RESULTS, *cells])
    notebook = Notebook(browser, address(name), slowdown=slowdown)
    notebook.page.evaluate(FREEZE)
    notebook.page.add_init_script(FREEZE)
    notebook.command("notebook:run-all-cells")
    views = json.loads((folder / "views.json").read_text())
    failures = _check_all(notebook, views, 0, f"start {start}")
    notebook.save_and_reload()
    failures += _check_all(notebook, views, 1, f"start {start}, reloaded")
    print(f"start {start}: console errors {notebook.errors}")
    notebook.close()
    return failures + notebook.errors


def live_explorer(notebook, place):
    """The explorer in this cell. Fails at once if JupyterLab gives up on it."""
    box = notebook.cell(place).locator(".wb-explorer.jupyter-widgets")
    complaint = notebook.cell(place).get_by_text("Error displaying widget")
    expect(box.or_(complaint).first).to_be_attached()
    assert box.count(), "JupyterLab lost the widget"
    return box


def _check_all(notebook, views, step, moment):
    """Each explorer must show its view of this step, and then follow its control to the next."""
    failures = []
    for place, (name, (_, label, *_)) in enumerate(EXPLORERS.items(), start=1):
        before, after = views[name][step : step + 2]
        assert abs(before["total"] / after["total"] - 1) > 1e-6, "The two views must differ."
        try:
            box = live_explorer(notebook, place)
            _wait_for(notebook, box, before)
            box.get_by_label(label, exact=True).select_option(after["value"])
            _wait_for(notebook, box, after)
            print(f"{moment}: {name} drew and followed")
        except (Error, AssertionError) as error:
            failures.append(f"{moment}: {name} FAILED: {error}")
            print(failures[-1])
    return failures


def _wait_for(notebook, box, view):
    box.scroll_into_view_if_needed()
    notebook.page.wait_for_function(DRAWN, arg=[box.element_handle(), view["total"]], polling=200)
    if view["verdict"]:
        expect(box).to_contain_text(f"Verdict: {view['verdict']}.")
