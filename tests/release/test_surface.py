from pathlib import Path

from .surface import recorded, surface


def test_nothing_public_has_gone_or_changed():
    assert sorted(recorded() - surface()) == []


def test_nothing_becomes_public_by_accident():
    assert sorted(surface() - recorded()) == [], "If it is meant to stay for ever: python -m tests.release.surface"


def test_the_reference_lists_every_exported_name():
    reference = (Path(__file__).parents[2] / "docs" / "reference.md").read_text("utf-8")
    exported = [line.split()[-1] for line in surface() if line.startswith("from ")]
    assert [name for name in exported if f"`{name}`" not in reference] == []
