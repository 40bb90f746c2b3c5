"""What Retinue's other packages need of the core, beyond its public names. It may change in any release."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from ._addresses import AgentId
from ._broker import Broker, Line, ProcessInfo, roughly
from ._codec import pack, unpack
from ._context import MessageContext
from ._doing import running, waiting_for_provider, waiting_without_slot
from ._effects import LONGEST_DELAY, Effects
from ._errors import TurnInterrupted
from ._log_reader import BATCH, LogReader
from ._lookout import Lasting
from ._observer import ObservedTurn, Observer, Observers
from ._quotas import Quota, Quotas
from ._runtime import Runtime
from ._stalls import users_lines
from ._store import Document, Store, all_pages, cursor_of
from ._turn import current_turn
from ._writes import REGISTERED, USUAL_COST, Require, Route, queue_name

__all__ = [
    "LONGEST_DELAY",
    "Document",
    "Line",
    "ObservedTurn",
    "Observer",
    "ProcessInfo",
    "Quota",
    "add_to_counters",
    "all_pages",
    "allow_fusing",
    "at_close",
    "blocked_actors",
    "broker_of",
    "busy_slots",
    "conditions_of",
    "cursor_of",
    "doing",
    "encode_reply",
    "head_state",
    "host_as_version",
    "is_cancelled",
    "is_emitting",
    "is_watched",
    "join_family",
    "log_piece",
    "log_reader",
    "nudge",
    "observers",
    "pack",
    "process_id",
    "queue_name",
    "quotas",
    "read_counters",
    "require_early",
    "require_free_id",
    "roughly",
    "route",
    "running",
    "savepoint",
    "take_over",
    "this_process",
    "unpack",
    "users_lines",
    "waiting_for_provider",
    "waiting_without_slot",
    "was_interrupted",
]


def observers(runtime: Runtime) -> Observers:
    """Those who watch the runtime's turns. `add` attaches another."""
    return runtime._observers


def nudge(effects: Effects, message: Any, to: AgentId) -> None:
    """`tell`, for an actor whose messages all mean "look again". One of its turns begins after these effects land.

    However many are sent, its mailbox holds no more than two.
    """
    effects._nudge(message, to)


def quotas(runtime: Runtime) -> Quotas:
    """Where calls wait for throttles that the fleet shares out between lanes."""
    return runtime._quotas


def log_reader(runtime: Runtime, scope: str, log: str, after: int) -> LogReader:
    """What `store.follow_log` stands on, for a reader that must know when it has caught up."""
    return LogReader(runtime._connect, scope, log, after)


async def log_piece(runtime: Runtime, scope: str, log: str, after: int, limit: int) -> list[Any]:
    """The first of the entries that `store.read_log` would give: as many as are small enough for one write."""
    batch = await (await runtime._connect()).read_log(scope, log, after, min(limit, BATCH), False) if limit else []
    return [unpack(entry) for _, entry in batch]


async def blocked_actors(runtime: Runtime) -> list[AgentId]:
    """Those of which `store.blocked` gives a reason."""
    broker = await runtime._connect()
    types = [backlog.type for backlog in await broker.backlog() if backlog.blocked]
    return [AgentId.from_str(actor) for type in types for actor in await broker.blocked_actors(type)]


async def broker_of(runtime: Runtime) -> Broker:
    """Connected."""
    return await runtime._connect()


async def take_over(runtime: Runtime) -> None:
    """Raise the namespace's format now, as registering an actor type would, for a host that must write first."""
    await (await runtime._connect()).take_over()


def add_to_counters(effects: Effects, scope: str, name: str, key: str, amounts: Mapping[str, float]) -> None:
    """Add each amount to its total under `key`, in the scope's set of counters with this name."""
    effects._add_to_counters(scope, name, key, amounts)


async def read_counters(store: Store, scope: str, name: str) -> dict[str, dict[str, float]]:
    """The totals of `add_to_counters`, by key."""
    return await store._counters(scope, name)


def savepoint(effects: Effects) -> AbstractContextManager[None]:
    """If the block raises, all that it added to the effects is taken back. Do not await inside it."""
    return effects._savepoint()


def conditions_of(effects: Effects) -> Effects:
    """New effects that write nothing yet, and have the conditions that `effects` has now."""
    fresh = Effects(effects._encoder)
    fresh._required, fresh._uncancelled = list(effects._required), list(effects._uncancelled)
    return fresh


def require_early(
    effects: Effects, kind: str, id: str, tags: Mapping[str, str] | None = None, *, holds: bool = True, scope: str
) -> None:
    """`Effects.require`, for a document that may be on another shard than the other conditions and the writes.

    It is then checked just before they land, and after all that their shard has sent to its own has arrived.
    """
    effects._required.append(Require(kind, id, dict(tags or {}), holds, scope, early=True))


def require_free_id(effects: Effects, kind: str, id: str) -> None:
    """Land only if no scope has this document. It asks no third shard, so all of its kind must be created this way."""
    effects._required.append(Require(kind, id, {}, False, REGISTERED))


def route(effects: Effects, scope: str, *, lane: str, weight: float, version: str | None, family: str) -> None:
    """Have the scope's actors wait in this lane. Lanes that all have work are served in proportion to their weights.

    With a `version`, its actors of the type `family`, and of the types `family.*`, go only to hosts of that version.
    """
    effects._write(Route(scope, lane, round(USUAL_COST / weight), version or "", family))


def host_as_version(runtime: Runtime, type: str, version: str | None) -> None:
    """Call it before the type is registered. The runtime then serves that version's actors, and those without one."""
    if version and type not in runtime._instances.factories:
        runtime._instances.versions[type] = version


def at_close(runtime: Runtime, callback: Callable[[], Awaitable[object]]) -> None:
    """Have it awaited when the runtime is closed, after its last turn."""
    runtime._closing.push_async_callback(callback)


def was_interrupted(error: BaseException) -> bool:
    """Whether work ended through no fault of its own: by a cancel, a pause, a drain or a lost lease."""
    return isinstance(error, TurnInterrupted) or not isinstance(error, Exception)


def is_cancelled() -> bool:
    """Whether a cancel has stopped the calling turn. After a drain or a lost lease, another process goes on with it."""
    turn = current_turn.get()
    return turn is not None and turn._interruption == "cancelled"


def process_id(runtime: Runtime) -> str:
    """The runtime's id in its namespace, which is new each time that it connects. Any thread may ask."""
    return runtime._broker.process_id


def is_emitting(ctx: MessageContext) -> bool:
    """Whether entries that the turn has emitted are still on their way to the broker."""
    return ctx._turn().emitting > 0


def is_watched(ctx: MessageContext) -> bool:
    """Whether a reader was waiting for the last entry with a `keep` that the turn has emitted, as far as is known."""
    return ctx._turn().watched


def join_family(runtime: Runtime, family: str) -> None:
    """From now on, the turns of actors of the types `family.*` have a `head_state`."""
    if family not in runtime._engine.families:
        runtime._engine.families.append(family)


def head_state(ctx: MessageContext) -> Any:
    """As of this turn's claim, the state of the actor of the type `family` in its scope. None if that is not known."""
    state = ctx._turn().claim.head_state
    return state and unpack(state)


def allow_fusing(ctx: MessageContext) -> None:
    """This turn replies to its family's head, which is unlikely to get other mail first. See `_fusing.py`.

    If it does get some, the part of its handler before the first step runs twice.
    """
    ctx._turn().may_fuse = True


def encode_reply(ctx: MessageContext, value: Any) -> None:
    """Raises now what the commit would if the handler returned this. If it then does, that work is not done again."""
    journal = ctx._turn()
    journal.reply = value, journal._encoder.answer(journal.envelope, journal.claim.lease.actor, "done", value)


def busy_slots(runtime: Runtime) -> int:
    return runtime._engine.busy()


def this_process(runtime: Runtime) -> ProcessInfo:
    """What `store.processes()` says of this runtime, without asking the broker."""
    engine, types = runtime._engine, tuple(sorted(runtime._instances.factories))
    return ProcessInfo(
        runtime._broker.process_id, runtime.name, types, engine.slots, engine.busy(), 0.0, *engine.trouble()
    )


async def doing(runtime: Runtime, actor: AgentId) -> tuple[str, Lasting | None]:
    """The id of the process in which the actor takes a turn, if any, and what that turn has been doing for long."""
    process, entry = await (await runtime._connect()).doing(str(actor))
    return process, Lasting.read(entry) if entry else None
