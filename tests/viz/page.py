"""Stand in for the browser: read the state that an explorer sends, and send it gestures."""

import json
import uuid
from base64 import b64decode, b64encode

import numpy as np
from bs4 import BeautifulSoup


def _carried(widget):
    def unpacked(value):
        if "bytes" not in value:
            return value
        return np.frombuffer(b64decode(value["bytes"]), value["kind"].removesuffix("Array").lower())

    text = widget.value[widget.value.index(">") + 1 :].removesuffix("</script>")
    return json.loads(text, object_hook=unpacked)


def state(explorer):
    return _carried(explorer._connect().state)


def bulk(explorer, name):
    """One of the large parts of a map: texts, colors, places or places2."""
    return _carried(explorer._connect()._bulk[name].carrier)


def bits(rows, count):
    return b64encode(np.packbits(np.isin(np.arange(count), rows)).tobytes()).decode()


def details(explorer):
    return state(explorer)["details"]


def card(explorer, title):
    cards = BeautifulSoup(details(explorer), "html.parser").select(".wb-card")
    return next(card for card in cards if title in card.h4.text)


def gesture(explorer, kind, **content):
    return {
        "kind": kind,
        "id": uuid.uuid4().hex,
        "revision": state(explorer)["revision"],
        **content,
    }


def post(explorer, *gestures):
    explorer._connect().outbox.value = json.dumps(gestures)


def send(explorer, kind, **content):
    post(explorer, gesture(explorer, kind, **content))


def move(explorer, name, value):
    send(explorer, "control", name=name, value=value)


def control(explorer, name):
    return next(control for control in state(explorer)["controls"] if control["name"] == name)
