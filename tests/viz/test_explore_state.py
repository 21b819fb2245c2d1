"""What an explorer sends to the browser, and what it does with the browser's gestures."""

import json

import ipywidgets
import numpy as np
import pytest

import workbench as wb
from tests.viz import page


def geometry(count, spread=1e-3):
    return wb.geometry(5 + spread * np.random.default_rng(count).normal(size=(count, 6)))


def test_every_state_pairs_a_heading_with_its_own_map():
    explorer = wb.explore({count: geometry(count) for count in (10, 20, 30)})
    bridge, sent = explorer._connect(), []
    bridge.state.observe(
        lambda _: sent.append((page.state(explorer), page.bulk(explorer, "places"))), "value"
    )
    page.move(explorer, "method", "20")
    page.move(explorer, "method", "no such method")
    explorer.update(method=30)
    for (state, places), count in zip(sent, (20, 20, 30), strict=True):
        alone = wb.explore(geometry(count))
        assert f"{count} of width" in state["heading"]
        assert state["figure"] == page.state(alone)["figure"]
        np.testing.assert_array_equal(places, page.bulk(alone, "places"))
        assert state["controls"][0]["value"] == str(count)
    assert [bool(state["error"]) for state, _ in sent] == [False, True, False]


def test_gestures_that_pile_up_are_each_obeyed_once():
    explorer = wb.explore({"a": geometry(10), "b": geometry(20)})
    method = page.gesture(explorer, "control", name="method", value="b")
    example = page.gesture(explorer, "control", name="example", value="15")
    page.post(explorer, method, example)
    assert page.control(explorer, "example")["value"] == "15"
    assert page.state(explorer)["answered"] == [method["id"], example["id"]]
    explorer.update(example=2)
    page.post(explorer, example, page.gesture(explorer, "link", settings={"selection": [1, 2]}))
    assert page.control(explorer, "example")["value"] == "2"
    assert explorer.selection == ["1", "2"]


def test_a_zoom_ends_with_its_range_and_hiding_with_its_series():
    explorer = wb.explore({"a": geometry(10), "b": geometry(20)}, color=["x", "y"] * 5)
    zoom = {"xaxis": [0, 0.5], "xaxis2": [0, 1e-5]}
    stale = page.gesture(explorer, "adjust", ranges=zoom, hidden=[2])
    explorer.update(method="b", color="distance")
    page.post(explorer, stale)
    figure = explorer.figure
    assert figure.layout.xaxis.range == (0, 0.5)
    assert figure.layout.xaxis2.range == wb.explore(geometry(20)).figure.layout.xaxis2.range
    assert {trace.visible for trace in figure.data} == {None}


def test_a_class_hidden_in_the_key_is_hidden_in_both_panels_of_the_figure():
    explorer = wb.explore(geometry(100), color=["x", "y"] * 50)
    page.send(explorer, "adjust", ranges={}, hidden=[2])
    shown = {(trace.name, trace.xaxis, trace.visible) for trace in explorer.figure.data[1:]}
    assert shown == {
        *(("x", axis, None) for axis in ("x", "x2")),
        *(("y", axis, "legendonly") for axis in ("x", "x2")),
    }


def test_a_click_or_a_lasso_sends_no_points_and_a_new_colour_only_the_colours():
    explorer = wb.explore(geometry(5000))
    before = page.state(explorer)
    page.send(explorer, "point", row=7)
    page.send(explorer, "lasso", rows=page.bits(range(0, 5000, 2), 5000))
    after = page.state(explorer)
    assert (after["bulk"], after["figure"]) == (before["bulk"], before["figure"])
    assert after["points"]["inside"] == page.bits(range(0, 5000, 2), 5000)
    assert after["points"]["rings"][-1]["rows"] == [7]
    assert len(json.dumps(after)) < 30_000
    explorer.update(color=np.arange(5000) % 2)
    assert page.state(explorer)["bulk"] == before["bulk"] | {"colors": 2}


def test_plotly_is_sent_once_and_only_for_an_explorer_that_is_shown(monkeypatch):
    opened = []
    monkeypatch.setattr(ipywidgets.Widget, "_widget_construction_callback", opened.append)
    wb.explore(geometry(10)).update(example=1)
    assert opened == []
    wb.explore(geometry(10))._connect()
    opened.clear()
    wb.explore(geometry(20))._connect()
    assert 0 < sum(len(json.dumps(widget.get_state())) for widget in opened) < 100_000


@pytest.mark.parametrize("text", ["</script><img src=x>", "<!--<script>"])
def test_no_text_can_end_the_element_that_carries_the_state(text):
    explorer = wb.explore({text: geometry(10), "other": geometry(20)}, color=[text] * 10)
    assert explorer._connect().state.value.count("<") == 2
    assert explorer._connect()._bulk["colors"].carrier.value.count("<") == 2
    assert page.bulk(explorer, "colors")["values"] == [text]
    assert page.control(explorer, "method")["value"] == text
