"""The headers of the script's modules are true. Redis would notice a wrong one only when the line runs."""

import re

import pytest

from broker_redis._script import MODULES, offers, source_of, uses


def code(module):
    return re.sub(r"'(?:\\.|[^'\\\n])*'|--.*", "", source_of(module))


def names_in(lists):
    return {name for found in lists for names in found for name in re.findall(r"\w+", names)}


def top_level(module):
    return names_in(re.findall(r"^local (?:function (\w+)|([\w, ]+?) =)", code(module), re.MULTILINE))


def declared(module):
    inner = re.findall(r"local ([\w, ]+?) =|function[ \w.]*\(([\w, ]*)\)|for ([\w, ]+?) (?:in|=)", code(module))
    return top_level(module) | names_in(inner)


@pytest.mark.parametrize("module", MODULES)
def test_a_module_lists_exactly_the_names_that_it_takes_from_others(module):
    mentioned = set(re.findall(r"(?<!\w)(?<!\w\.)[A-Za-z_]\w*", code(module)))
    of_others = {name for other in MODULES for name in top_level(other)} - declared(module)
    assert uses(source_of(module)).keys() == mentioned & of_others


@pytest.mark.parametrize("module", MODULES)
def test_a_module_offers_exactly_what_later_ones_use(module):
    users = {(name, user) for user in MODULES for name, origin in uses(source_of(user)).items() if origin == module}
    assert set(offers(source_of(module))) == {name for name, _ in users} <= top_level(module)
    assert all(MODULES.index(user) > MODULES.index(module) for _, user in users)
