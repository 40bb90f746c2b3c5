"""The kinds of record that today's code can store, read from its source, and those that a fixture has."""

import ast
import json
import re
from pathlib import Path
from typing import get_args

from broker_redis._keys import KEYS
from broker_redis._script import MODULES, source_of
from orchestrations._runs.stored import names
from orchestrations._runs.stored.state import Assignment
from runtime_core._writes import Write

ROOT = Path(__file__).parents[2]
PACKAGES = "runtime_core", "broker_redis", "orchestrations", "worker"


def _names_in_source():
    """Constants such as `RUN = "retinue.run"` name a document's kind or, with a capital, a type of message."""
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        if '"retinue.' not in (source := path.read_text()) or "_telemetry" in path.parts:
            continue
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value and "getLogger" not in ast.dump(node.value):
                texts = (each.value for each in ast.walk(node.value) if isinstance(each, ast.Constant))
                yield from (text for text in texts if re.fullmatch(r"retinue\.[\w-]+", str(text)))


def in_code():
    """Each kind is a pair, such as `("timer", "k")`."""
    lua = "\n".join(map(source_of, MODULES))
    actions = re.search(r"local actions = \{(.*?)\}", source_of("timers"), re.DOTALL)[1]
    logs = re.findall(r'return f"(\w+):\{(?:run_id|seed)\}"', Path(names.__file__).read_text())
    kind = Assignment.model_fields["kind"]
    return {
        *(("key", key) for key in KEYS.values()),
        *(("field", letter) for letter in re.findall(r"^local [A-Z_]+ = '([A-Za-z])'", lua, re.MULTILINE)),
        *(("timer", letter) for letter in re.findall(r"(\w) = ", actions)),
        *(("write", write._field_defaults["op"]) for write in get_args(Write)),
        *(("log or counters", name) for name in (names.TRANSCRIPT, *logs)),
        *(("assignment", each) for each in get_args(kind.annotation) if each != kind.default),
        *(("message" if name[8].isupper() else "name", name) for name in _names_in_source()),
    }


def documented_steps():
    """The names in the table of steps in docs/storage.md, each with a pattern for it."""
    table = (ROOT / "docs/storage.md").read_text().partition("| Step | Holds |")[2].partition("\n\n")[0]
    names = re.findall(r"`(.+?)`", " ".join(re.findall(r"^\|(.*?)\|", table, re.MULTILINE)))
    parts = {
        "CALL": r"tool\.\d+\.\d+",
        "DIGEST": "[0-9a-f]{16,}",
        "ID": r"\w+",
        "NAME": r"\w+",
        "N": r"\d+",
        "M": r"-?\d+",
    }
    return {name: r"\.".join(parts.get(part, part) for part in name.split(".")) for name in names}


def text_of(path):
    """The values of a fixture's hashes and streams. Those in packs stay compressed."""
    return "".join(map(_values, json.loads(path.read_text()).values()))


def _texts(data, before=""):
    """The short texts in msgpack, however deeply it is packed within itself."""
    for found in re.finditer(f"(?={before}([\xa1-\xbf]))", data):
        yield data[found.end(1) : found.end(1) + ord(found[1]) - 0xA0]


def _values(stored):
    entries = stored.get("stream", {}).get("entries", ())
    return "".join([*stored.get("hash", {}).values(), *(value for _, each in entries for value in each.values())])


def in_fixture(path):
    for name, stored in json.loads(path.read_text()).items():
        key, colon, rest = re.sub(r"^retinue:\{.*?\}:", "", name).partition(":")
        yield "key", key + colon
        if key == "timers":
            yield from (("timer", timer[0]) for timer in stored["zset"])
        elif key in ("d", "s"):
            yield "name", rest.partition("/")[0]
        elif key in ("l", "c"):
            yield "log or counters", rest.partition("/")[2].partition(":")[0]
        if key == "s":
            yield from (("field", field[0]) for field in stored["hash"])
            timers = "".join(value for field, value in stored["hash"].items() if field[0] == "t")
            yield from ((kind, text) for text in _texts(timers) for kind in ("write", "message"))
        elif key == "m":
            yield from (("message", text) for text in _texts(_values(stored)))
        elif key in ("l", "j"):
            yield from (("name", text) for text in _texts(_values(stored), "\xadprovider_data."))
        if key in ("s", "l", "j") and "\xafretinue.signals" in _values(stored):  # it follows a framework's own key
            yield "name", "retinue.signals"
        if key in ("s", "l"):
            yield from (("assignment", text) for text in _texts(_values(stored), "\xa4kind"))
