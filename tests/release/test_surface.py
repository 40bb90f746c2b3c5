import re

from .surface import ROOT, recorded, surface


def test_nothing_public_has_gone_or_changed():
    assert sorted(recorded() - surface()) == []


def test_nothing_becomes_public_by_accident():
    assert sorted(surface() - recorded()) == [], "If it is meant to stay for ever: python -m tests.release.surface"


def test_the_reference_lists_every_exported_name():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    exported = [line.split()[-1] for line in surface() if line.startswith("from ")]
    assert [name for name in exported if f"`{name}`" not in reference] == []


def test_the_manual_lists_every_type_of_event():
    table = (ROOT / "docs" / "runs.md").read_text("utf-8").partition("| `type` |")[2].partition("\n\n")[0]
    listed = {type for row in table.splitlines()[2:] for type in re.findall(r"`(\w+)`", row.split("|")[1])}
    assert listed == {line.split()[1] for line in surface() if line.startswith("event ")}
