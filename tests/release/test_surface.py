from .surface import recorded, surface


def test_nothing_public_has_gone_or_changed():
    assert sorted(recorded() - surface()) == []


def test_nothing_becomes_public_by_accident():
    assert sorted(surface() - recorded()) == [], "If it is meant to stay for ever: python -m tests.release.surface"
