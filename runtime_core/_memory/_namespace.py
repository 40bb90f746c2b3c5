"""Mailboxes, leases and timers in memory. Every method is one atomic transition."""

import asyncio
import contextvars
import heapq
import itertools
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from .. import _writes as w
from .._addresses import TopicId
from .._broker import LARGEST_HEAD_STATE, PENDING, Claim, HandBack, Lease, Listener, Relay
from .._envelope import new_id
from .._errors import LeaseLost
from .._subscriptions import Subscription, subscription_from_id
from ._quota import MemoryQuota
from ._ready import ReadyQueue
from ._records import Records, matches


class Process(Protocol):
    """A broker, as the namespace that it is connected to sees it."""

    process_id: str
    listener: Listener | None
    types: set[str]

    def poll(self) -> None: ...

    def signal(self, deliver: Callable[[Listener], None]) -> None: ...


def type_of(actor: str) -> str:
    return actor.partition("/")[0]


def scope_of(actor: str) -> str:
    return actor.split("/", 2)[1]


@dataclass
class Mailbox:
    mail: deque[w.Mail] = field(default_factory=deque)
    journal: dict[str, bytes] = field(default_factory=dict)
    token: str = ""
    holder: Process | None = None
    failures: int = 0
    crashes: int = 0
    waiting: HandBack | None = None  # why its first message cannot be claimed yet


@dataclass
class Scope:
    actors: set[str] = field(default_factory=set)
    cancelled: set[str] = field(default_factory=set)
    timers: dict[int, w.Later] = field(default_factory=dict)
    route: w.Route | None = None


class MemoryNamespace:
    def __init__(self) -> None:
        self.records = Records()
        self.processes: dict[str, Process] = {}
        self.mailboxes: dict[str, Mailbox] = {}
        self.ready: dict[str, ReadyQueue] = {}
        self.states: dict[str, bytes] = {}
        self.subscriptions: dict[str, Subscription] = {}
        self.scopes: dict[str, Scope] = {}
        self.deleted: dict[str, object] = {}
        self.seen: set[str] = set()
        self.throttles: dict[str, float] = {}
        self.quotas: dict[str, MemoryQuota] = {}
        self._timers: list[tuple[float, int, Callable[[], object]]] = []
        self._serial = itertools.count()

    def holds(self, guard: w.Guard) -> bool:
        documents = all(matches(self.records.get(r.kind, r.id), r.tags) == r.holds for r in guard.documents)
        return documents and not self.cancelled(guard.uncancelled)

    def cancelled(self, marks: Sequence[str]) -> bool:
        return any((scope := self.scopes.get(mark.partition("/")[0])) and mark in scope.cancelled for mark in marks)

    def apply(self, writes: Sequence[w.Write]) -> None:
        for write in writes:
            getattr(self, f"_{write.op}")(write)

    def recipients(self, write: w.Broadcast) -> list[str]:
        topic = TopicId(write.topic_type, write.source)
        matching = {str(rule.map_to_agent(topic)) for rule in self.subscriptions.values() if rule.is_match(topic)}
        return sorted(matching - {write.sender})

    def route_of(self, scope: str) -> w.Route:
        return (self.scopes[scope].route if scope in self.scopes else None) or w.Route(scope)

    def queue_of(self, actor: str) -> str:
        return self.route_of(scope_of(actor)).queue_of(type_of(actor))

    def claim(self, queue: str, holder: Process) -> Claim:
        waiting = self.ready.pop(queue)
        box = self.mailboxes[actor := waiting.pop()]
        if waiting:  # at the back, so that queues take turns
            self.ready[queue] = waiting
        box.token, box.holder = new_id(), holder
        mail = box.mail[0]
        lease = Lease(actor, box.token, "", mail.marks)
        state, cancelled = self.states.get(actor), self.cancelled(mail.marks)
        head = self._head_state(actor, holder.listener.families) if holder.listener else None
        return Claim(lease, mail.envelope, state, dict(box.journal), box.failures, box.crashes, cancelled, head)

    def _head_state(self, actor: str, families: Sequence[str]) -> bytes | None:
        family, dot, _ = type_of(actor).partition(".")
        head = f"{family}/{scope_of(actor)}"
        state = self.states.get(head) if dot and family in families and head not in self.mailboxes else None
        return state if state and len(state) <= LARGEST_HEAD_STATE else None

    def relay(self, relay: Relay, holder: Process) -> bool:
        actor, token, _, marks = relay.lease
        mail = w.Mail(actor, relay.envelope, marks)
        is_free = actor not in self.mailboxes and self.states.get(actor) == relay.seen_state
        if not is_free or self.cancelled(marks) or self.queue_of(actor) not in relay.queues:
            self._mail(mail)
            return False
        self.mailboxes[actor] = Mailbox(deque([mail]), token=token, holder=holder)
        if relay.ended:
            self.finish(actor, relay.state)
            self.apply(relay.writes)
        return True

    def owned(self, lease: Lease) -> Mailbox:
        box = self.mailboxes.get(lease.actor)
        if box is None or box.token != lease.token:
            raise LeaseLost(f"The lease on {lease.actor} has ended.")
        return box

    def finish(self, actor: str, state: bytes | None) -> None:
        mail = self.mailboxes.pop(actor).mail
        mail.popleft()
        if state is not None:
            self.states[actor] = state
        if mail:
            self.mailboxes[actor] = Mailbox(mail)
            self._enqueue(actor)
        elif actor not in self.states:
            self.scopes[scope_of(actor)].actors.discard(actor)
            self._prune(scope_of(actor))

    def _prune(self, name: str) -> None:
        scope = self.scopes.get(name)
        if scope and not (scope.actors or scope.cancelled or scope.timers or scope.route):
            del self.scopes[name]

    def release(self, actor: str, hand_back: HandBack) -> None:
        box = self.mailboxes[actor]
        box.token, box.holder = "", None
        box.failures += hand_back.failed
        for name in hand_back.forget:
            box.journal.pop(name, None)
        box.waiting = hand_back if hand_back.delay else None  # it stays visible until the next try has ended

        def wake() -> None:
            if self.mailboxes.get(actor) is box:
                self._enqueue(actor)

        if hand_back.delay:
            self._after(hand_back.delay, wake)
        else:
            wake()

    def evict(self, process: Process, *, crashed: bool) -> list[str]:
        """Hand the process's leases back to their queues, and return their tokens."""
        held = [(actor, box, box.token) for actor, box in self.mailboxes.items() if box.holder is process]
        for actor, box, _ in held:
            box.crashes += crashed
            self.release(actor, HandBack())
        return [token for _, _, token in held]

    def _enqueue(self, actor: str) -> None:
        if (queue := self.queue_of(actor)) not in self.ready:
            self.ready[queue] = ReadyQueue()
        self.ready[queue].add(actor, self.route_of(scope_of(actor)))
        for process in self.processes.values():
            process.poll()

    def _withdraw(self, actor: str) -> bool:
        """Returns whether the actor was waiting in its queue."""
        waiting = self.ready.get(queue := self.queue_of(actor))
        if waiting is None or not waiting.withdraw(actor):
            return False
        if not waiting:
            del self.ready[queue]
        return True

    def _route(self, write: w.Route) -> None:
        if write.scope in self.deleted:
            return
        scope, moves = self._scope(write.scope), self.route_of(write.scope).version != write.version
        moved = [actor for actor in sorted(scope.actors) if self._withdraw(actor)] if moves else []
        scope.route = write if write.lane or write.version else None
        for actor in moved:
            self._enqueue(actor)
        self._prune(write.scope)

    def _after(self, delay: int, action: Callable[[], object]) -> None:
        # The loop does not keep the order of timers that fall due together, so a heap does.
        loop = asyncio.get_running_loop()
        due = loop.time() + delay / 1000
        heapq.heappush(self._timers, (due, next(self._serial), action))
        loop.call_at(due, self._fire, due, context=contextvars.Context())  # else it keeps the turn alive

    def _fire(self, now: float) -> None:
        while self._timers and self._timers[0][0] <= now:
            heapq.heappop(self._timers)[2]()

    def _scope(self, name: str) -> Scope:
        if name not in self.scopes:
            self.scopes[name] = Scope()
        return self.scopes[name]

    def _repeats(self, dedupe: str) -> bool:
        if not dedupe or dedupe in self.seen:
            return bool(dedupe)
        self.seen.add(dedupe)
        self._after(w.DEDUPLICATION_MS, lambda: self.seen.discard(dedupe))
        return False

    def _mail(self, write: w.Mail) -> None:
        actor = write.actor
        if write.dedupe == w.NUDGE:
            needless = actor in self.mailboxes and len(self.mailboxes[actor].mail) > 1
        else:
            needless = self._repeats(write.dedupe)
        if needless or scope_of(actor) in self.deleted:
            return
        if actor not in self.mailboxes:
            self.mailboxes[actor] = Mailbox()
            self._scope(scope_of(actor)).actors.add(actor)
            self._enqueue(actor)
        self.mailboxes[actor].mail.append(write)

    def _broadcast(self, write: w.Broadcast) -> None:
        if self._repeats(write.dedupe):
            return
        for actor in self.recipients(write):
            self._mail(w.Mail(actor, write.envelope, write.marks))

    def _reply(self, write: w.CallReply) -> None:
        process = self.processes.get(write.process)
        box = self.mailboxes.get(write.actor)
        if box and box.journal.get(write.call_id) == PENDING:
            box.journal[write.call_id] = write.envelope
            process = box.holder
        if process:
            process.signal(lambda listener: listener.on_reply(write.call_id, write.envelope))

    def _append(self, write: w.Append) -> None:
        if write.scope not in self.deleted:
            self.records.append(write)

    def _add(self, write: w.Add) -> None:
        if write.scope not in self.deleted:
            self.records.add(write)

    def _put(self, write: w.Put) -> None:
        if write.scope not in self.deleted:
            self.records.put(write)

    def _remove(self, write: w.Remove) -> None:
        self.records.remove(write.kind, write.id)

    def _cancel(self, write: w.Cancel) -> None:
        scope = write.mark.partition("/")[0]
        if scope not in self.deleted:
            self._scope(scope).cancelled.add(write.mark)
        for process in self.processes.values():
            process.signal(lambda listener: listener.on_cancel(write.mark))

    def _open_scope(self, write: w.OpenScope) -> None:
        self.deleted.pop(write.scope, None)

    def _delete_scope(self, write: w.DeleteScope) -> None:
        self.deleted[write.scope] = tombstone = object()
        self._after(
            w.TOMBSTONE_MS, lambda: self.deleted.get(write.scope) is tombstone and self.deleted.pop(write.scope)
        )
        for actor in self.scopes.get(write.scope, Scope()).actors:
            self._withdraw(actor)
            self._revoke(actor)
            self.mailboxes.pop(actor, None)
            self.states.pop(actor, None)
        self.scopes.pop(write.scope, None)
        self.records.delete_scope(write.scope)
        for process in self.processes.values():
            process.signal(lambda listener: listener.on_scope_deleted(write.scope))

    def _set_state(self, write: w.SetState) -> None:
        self.deleted.pop(scope_of(write.actor), None)
        self.states[write.actor] = write.state
        self._scope(scope_of(write.actor)).actors.add(write.actor)
        if self._revoke(write.actor):
            self.release(write.actor, HandBack())

    def _revoke(self, actor: str) -> bool:
        box = self.mailboxes.get(actor)
        if box is None or box.holder is None:
            return False
        token = box.token
        box.holder.signal(lambda listener: listener.on_lost(token))
        return True

    def _subscribe(self, write: w.Subscribe) -> None:
        if write.present:
            self.subscriptions[write.id] = subscription_from_id(write.id)
        else:
            self.subscriptions.pop(write.id, None)

    def _later(self, write: w.Later) -> None:
        if write.scope in self.deleted:
            return
        timers, serial = self._scope(write.scope).timers, next(self._serial)
        timers[serial] = write
        scope = write.scope

        def fire() -> None:
            due = self.scopes[scope].timers.pop(serial, None) if scope in self.scopes else None
            if due and self.holds(due.guard):
                self.apply(due.writes)
            self._prune(scope)

        self._after(write.delay, fire)
