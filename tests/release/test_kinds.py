"""The fixtures of the current format have every kind of record that the code can store."""

import re

from runtime_core._envelope import FORMAT

from . import kinds
from .opening import fixture_of

PATHS = [*fixture_of(FORMAT).parent.glob(f"format-{FORMAT}[-.]*")]
LEFT_OUT = {
    "never stored": {("key", "absent"), ("key", "everyone"), ("key", "signals:")},
    "expires by itself": {("key", key) for key in ("b:", "r:", "seen:", "w:", "throttle:", "quota:")},
    "made by opening a fixture": {("key", "grace"), ("timer", "o")},
    "in no timer": {("write", op) for op in ("reply", "set_state", "subscribe")},
}


def test_the_code_stores_no_kind_of_record_that_the_fixtures_lack():
    """A new kind needs a run in write_shop.py and, if this format is released, a new format: see docs/storage.md."""
    stored = {kind for path in PATHS for kind in kinds.in_fixture(path)}
    assert kinds.in_code() - stored == set().union(*LEFT_OUT.values())


def test_the_manual_names_no_step_that_the_fixtures_lack():
    """A summary is stored as its log's entry, which has the same digest."""
    stored = "".join(map(kinds.text_of, PATHS))
    missing = [name for name, pattern in kinds.documented_steps().items() if not re.search(pattern, stored)]
    assert missing == ["summary.DIGEST"]


def test_each_sort_of_kind_is_still_found_in_the_source():
    found = kinds.in_code()
    assert {("field", "P"), ("timer", "k"), ("log or counters", "work"), ("assignment", "hook")} <= found
    assert {("message", "retinue.Wake"), ("name", "retinue.seat"), ("name", "retinue.note")} <= found
