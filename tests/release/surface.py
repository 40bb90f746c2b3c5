"""The public surface, one fact a line. Run this module to add what is new to surface.txt."""

import dataclasses
import enum
import importlib
import inspect
import re
import tomllib
import typing
from functools import cached_property
from pathlib import Path

import typer.main
from pydantic import BaseModel

from runtime_core import InProcessRuntime, Limits
from worker.cli import cli
from worker.gateway import protocols
from worker.gateway.app import create_app
from worker.gateway.mcp.run_tools import RUN_TOOLS
from worker.settings import Settings

ROOT = Path(__file__).parents[2]
RECORD = Path(__file__).with_name("surface.txt")
MODULES = (
    "runtime_core",
    "broker_redis",
    "orchestrations",
    "orchestrations.frameworks",
    "orchestrations.testing",
    "orchestrations.telemetry",
)
OURS = ("runtime_core", "broker_redis", "orchestrations")
# Reached through public methods, though not exported.
RETURNED = {
    "runtime_core._store": ("Store", "Document"),
    "runtime_core._broker": ("ProcessInfo",),
    "orchestrations._runs.stored.records": ("Waiting",),
}
# Only Retinue makes these, so their constructors are not public. Those that release 1.0 recorded stay.
RECEIVED = ("Flow", "SyncResult", "ToolResult", "Turn")
# Only Retinue's own packages use these, and the manual leaves them out.
UNPROMISED = re.compile(
    r"\w+\.(distributed|resident)$"
    r"|ProcessInfo(\.held_back|\((#\d )?(stuck|jammed|held_back))"
)
NEW_EVENT = re.compile(r'\b(?:emit|event|entry)\(\s*"(\w+)"')


def parameters(name, function):
    """A call that fits these lines keeps fitting: positions hold, keywords stay, and nothing new is required."""
    required, position = [], 0
    for parameter in inspect.signature(function).parameters.values():
        kind, label = parameter.kind, parameter.name
        if label in ("self", "cls") or (kind is parameter.KEYWORD_ONLY and label.startswith("_")):
            continue
        if typing.get_origin(parameter.annotation) is typing.Unpack:
            yield from (f"{name}({key}=)" for key in typing.get_args(parameter.annotation)[0].__annotations__)
        elif kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{name}({'*' if kind is parameter.VAR_POSITIONAL else '**'})"
        else:
            if kind is not parameter.KEYWORD_ONLY:
                position += 1
                yield f"{name}(#{position} {label})"
            if kind is not parameter.POSITIONAL_ONLY:
                yield f"{name}({label}=)"
            required += [label] * (parameter.default is parameter.empty)
    yield f"{name} needs ({', '.join(required)})"


def members(name, cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith(OURS)]
    if issubclass(cls, Exception):
        yield from (f"{name} is a {base.__name__}" for base in cls.__mro__[1:-2])
    if issubclass(cls, BaseModel):
        yield from (f"{name}.{field}" for field in cls.model_fields)
    elif dataclasses.is_dataclass(cls):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(cls) if field.name[0] != "_")
    elif issubclass(cls, enum.Enum):
        yield from (f"{name}.{member}" for member in cls.__members__)
    has_constructor = any("__init__" in vars(base) for base in ours) and not getattr(cls, "_is_protocol", False)
    if has_constructor and name not in RECEIVED:
        yield from parameters(name, cls.__init__)
    for base in ours:
        if "__init__" in vars(base) and not dataclasses.is_dataclass(base) and not getattr(base, "_is_protocol", False):
            attributes = re.findall(r"self\.([a-z]\w*)(?:: [^=]+)? = ", inspect.getsource(base.__init__))
            yield from (f"{name}.{attribute}" for attribute in attributes)
    hidden = ("_", "model_") if issubclass(cls, BaseModel) else "_"
    for member in {member for base in ours for member in vars(base) if not member.startswith(hidden)}:
        value = inspect.getattr_static(cls, member)
        if isinstance(value, property | cached_property | bool):
            yield f"{name}.{member}"
        elif inspect.isroutine(value):
            method = getattr(cls, member)
            yield f"{name}.{member} is {'async' if inspect.iscoroutinefunction(method) else 'sync'}"
            yield from parameters(f"{name}.{member}", method)


def python():
    for path, names in {**dict.fromkeys(MODULES), **RETURNED}.items():
        module = importlib.import_module(path)
        for name in names or module.__all__:
            value = getattr(module, name)
            yield from () if names else [f"from {path} import {name}"]
            if inspect.isclass(value):
                yield from members(name, value)
            elif inspect.isfunction(value):
                yield from parameters(name, value)


def commands(command, name):
    yield name
    for index, argument in enumerate(each for each in command.params if each.param_type_name == "argument"):
        yield f"{name} #{index + 1} {argument.name}"
    for option in command.params:
        yield from (f"{name} {flag}" for flag in option.opts if option.param_type_name == "option")
        yield from [f"variable {option.envvar}"] if option.envvar else ()
    for word, child in getattr(command, "commands", {}).items():
        yield from () if child.hidden else commands(child, f"{name} {word}")


def routes(document):
    for path, methods in document["paths"].items():
        for method, operation in methods.items() if path.startswith("/v1") else ():
            yield f"{method.upper()} {path}"
            yield from (f"{method.upper()} {path} {p['in']} {p['name']}" for p in operation.get("parameters", ()))
    for name, schema in document["components"]["schemas"].items():
        yield from (f"schema {name}.{field}" for field in schema.get("properties", ()))


def protocol_routes():
    """What their specifications leave to us. The OpenAPI document has none of it."""
    yield from (f"{method} {route.path}" for route in protocols.router.routes for method in route.methods)
    for name, tool in RUN_TOOLS.items():
        yield from (f"mcp {name}({field}=)" for field in tool.model_fields)
        yield f"mcp {name} needs ({', '.join(tool.model_json_schema()['required'])})"


def event_types():
    sources = (path.read_text("utf-8") for path in (ROOT / "orchestrations").rglob("*.py"))
    yield from (f"event {type}" for source in sources for type in NEW_EVENT.findall(source))


def variables():
    yield from (f"variable RETINUE_{name.upper()}" for name in Settings.model_fields)
    yield from (f"variable RETINUE_LIMITS__{limit.name.upper()}" for limit in dataclasses.fields(Limits))


def extras():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    yield from (f"extra {name}" for name in project["optional-dependencies"])


def surface():
    openapi = create_app(InProcessRuntime()).openapi()
    command = typer.main.get_command(cli)
    facts = {*python(), *commands(command, "retinue"), *variables(), *routes(openapi), *protocol_routes(), *extras()}
    return {fact for fact in facts.union(event_types()) if not UNPROMISED.match(fact)}


def recorded():
    return set(RECORD.read_text("utf-8").splitlines())


if __name__ == "__main__":
    RECORD.touch()
    RECORD.write_text("".join(f"{line}\n" for line in sorted(recorded() | surface())), "utf-8")
