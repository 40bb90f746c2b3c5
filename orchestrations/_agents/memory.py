"""A tool's `Memory`: each value is a document, and each use of one is a step."""

import json
from collections.abc import Awaitable, Callable
from functools import partial
from hashlib import blake2b
from typing import Any, TypeAlias

from pydantic_core import PydanticSerializationError, to_json

from runtime_core import ConfigurationError, LimitExceeded, SerializationError
from runtime_core.internal import all_pages, require_early

from .turn import AgentTurn

VALUE, RECEIPT = "retinue.memory", "retinue.memory-receipt"
RUN = "retinue.run"
_LARGEST_VALUE, _LONGEST_NAME = 64 * 1024, 512
_DELETED = object()

Step: TypeAlias = Callable[[str, Callable[[str], Awaitable[Any]]], Awaitable[Any]]


class StoredMemory:
    """A write leaves a receipt in its run's scope, so one that landed before a crash is not made again."""

    def __init__(self, turn: AgentTurn, key: str | None, step: Step) -> None:
        self._turn = turn
        self._step = step
        self._scope = turn.scope if key is None else ""
        self._owner = _digest(turn.scope) if key is None else _digest(turn.app, turn.context.tenant, _checked(key))
        self._tags = {"owner": self._owner}
        if key is not None:  # so that it can be deleted with its tenant, or by the tag that has its key
            self._tags |= {"app": turn.app, "tenant": turn.context.tenant or ""}
            self._tags |= {f"tag:{name}": key for name, value in turn.context.tags.items() if value == key}

    async def get(self, name: str, default: Any = None) -> Any:
        id = self._id(name)

        async def read(_: str) -> str | None:
            document = await self._turn.runtime.store.document(VALUE, id, scope=self._scope)
            return document.body[1] if document else None

        found = await self._step(f"get.{id}", read)
        return default if found is None else json.loads(found)

    async def all(self) -> dict[str, Any]:
        async def read(_: str) -> list[Any]:
            found = await all_pages(self._turn.runtime.store, VALUE, {"owner": self._owner}, self._scope)
            return [document.body for document in found]

        return {name: json.loads(value) for name, value in await self._step(f"all.{self._owner}", read)}

    async def set(self, name: str, value: Any) -> None:
        await self.update(name, lambda _: value)

    async def delete(self, name: str) -> None:
        await self.update(name, lambda _: _DELETED)

    async def update(self, name: str, change: Callable[[Any], Any], default: Any = None) -> Any:
        write = partial(self._write, name, change, _as_json(default))
        return json.loads(await self._step(f"write.{self._id(name)}", write))

    async def _write(self, name: str, change: Callable[[Any], Any], default: str, receipt: str) -> str:
        turn, store, id = self._turn, self._turn.runtime.store, self._id(name)
        while not (done := await store.document(RECEIPT, receipt, scope=turn.scope)):
            old, effects = await store.document(VALUE, id, scope=self._scope), turn.runtime.effects()
            value = change(json.loads(old.body[1] if old else default))
            new = "null" if value is _DELETED else _as_json(value)
            written = {"_written": old.tags["_written"]} if old else None
            effects.require(VALUE, id, written, holds=bool(old), scope=self._scope)
            # Early will do: an earlier try that lands after these checks changes the value, and so fails the above.
            require_early(effects, RECEIPT, receipt, holds=False, scope=turn.scope)
            require_early(effects, RUN, turn.run_id, scope=turn.scope)
            if value is _DELETED:
                effects.delete_document(VALUE, id, scope=self._scope)
            else:
                tags = {**(old.tags if old else {}), **self._tags, "_written": receipt}
                effects.put_document(VALUE, id, [name, new], scope=self._scope, tags=tags)
            effects.put_document(RECEIPT, receipt, new, scope=turn.scope)
            if await turn.runtime.apply(effects, new_work=False):
                return new
            if not await store.document(RUN, turn.run_id, scope=turn.scope):
                raise ConfigurationError("The run has been deleted, so it can remember nothing.")
        return str(done.body)

    def _id(self, name: str) -> str:
        return _digest(self._owner, _checked(name))


def _digest(*parts: str | None) -> str:
    return blake2b(json.dumps(parts).encode(), digest_size=16).hexdigest()


def _checked(name: str) -> str:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= _LONGEST_NAME):
        raise ConfigurationError(f"A memory's key or name is printable text of 1 to 512 characters, not {name!r}.")
    return name


def _as_json(value: Any) -> str:
    try:
        data = to_json(value)
    except PydanticSerializationError:
        raise SerializationError(f"A {type(value).__name__} has no JSON form, so it cannot be remembered.") from None
    if len(data) > _LARGEST_VALUE:
        raise LimitExceeded(f"A memory's value takes at most {_LARGEST_VALUE:,} bytes, and this one {len(data):,}.")
    return data.decode()
