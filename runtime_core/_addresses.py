"""Addresses of actors and topics."""

from dataclasses import dataclass
from typing import Self

from ._errors import ConfigurationError


def check_type(name: str, what: str) -> None:
    if not isinstance(name, str) or not name or "/" in name:
        raise ConfigurationError(f"{what} must be non-empty text without '/', not {name!r}.")
    if not name.isascii():
        check_text(name, what)


def check_text(name: str, what: str) -> None:
    if not isinstance(name, str) or not (name.isascii() or name.encode(errors="replace").decode() == name):
        raise ConfigurationError(f"{what} must be text without lone surrogates, not {name!r}.")


def _split(address: str) -> tuple[str, str]:
    head, slash, tail = address.partition("/")
    if not slash:
        raise ConfigurationError(f"{address!r} is not an address: write it as 'type/key'.")
    return head, tail


@dataclass(frozen=True, slots=True)
class AgentType:
    """A kind of actor. Every process that registers it hosts its instances."""

    type: str

    def __post_init__(self) -> None:
        check_type(self.type, "An actor type")

    def __str__(self) -> str:
        return self.type


@dataclass(frozen=True, slots=True, init=False)
class AgentId:
    """One actor. Its key is `scope` or `scope/path`."""

    type: str
    key: str

    def __init__(self, type: str | AgentType, key: str = "default") -> None:
        name = type.type if isinstance(type, AgentType) else type
        check_type(name, "An actor type")
        if not isinstance(key, str) or not key or key[0] == "/":
            raise ConfigurationError(f"An actor key must be text that starts with its scope, not {key!r}.")
        if not key.isascii():
            check_text(key, "An actor key")
        object.__setattr__(self, "type", name)
        object.__setattr__(self, "key", key)

    @classmethod
    def from_str(cls, address: str) -> Self:
        return cls(*_split(address))

    @property
    def scope(self) -> str:
        return self.key.partition("/")[0]

    def __str__(self) -> str:
        return f"{self.type}/{self.key}"


@dataclass(frozen=True, slots=True)
class TopicId:
    """Where a message is published. `source` becomes the key of every recipient."""

    type: str
    source: str = "default"

    def __post_init__(self) -> None:
        check_type(self.type, "A topic type")
        AgentId(self.type, self.source)

    @classmethod
    def from_str(cls, address: str) -> Self:
        return cls(*_split(address))

    def __str__(self) -> str:
        return f"{self.type}/{self.source}"
