"""One quota's queue, as `_tickets` describes it. lua/quotas.lua and lua/quota_lanes.lua do the same on Redis."""

import heapq
import itertools
from collections import OrderedDict
from dataclasses import dataclass, field

from .._tickets import BURST, LONGEST_STANDSTILL, MICROS, REMEMBERED_LANES, STEPS, Answer, Ask, Ticket


@dataclass
class _Seat:
    asks: int = 0
    heard: int = 0
    tickets: dict[int, Ticket] = field(default_factory=dict)
    set_aside: dict[int, Ticket] = field(default_factory=dict)


@dataclass
class _Lane:
    name: str
    tag: float = 0.0
    tie_break: tuple[bool, float, int] = (False, 0.0, 0)
    places: list[tuple[int, int, str]] = field(default_factory=list)  # a heap of: since, ticket number, seat


class _Lanes:
    """The lanes that wait, in the order of their turns."""

    def __init__(self) -> None:
        self.waiting: OrderedDict[str, _Lane] = OrderedDict()  # first is the one that has gone longest without a permit
        self._order: list[tuple[float, tuple[bool, float, int], str]] = []  # a heap, with outdated entries in it
        self._resting: OrderedDict[str, float] = OrderedDict()
        self._serial = itertools.count()
        self._clock = 0.0
        self._standstill = 0

    def join(self, ticket: Ticket) -> _Lane:
        if ticket.lane not in self.waiting:
            front = min(self._clock, self._first().tag) if self.waiting else self._clock
            tag = max(front, self._resting.pop(ticket.lane, front))
            self._enter(_Lane(ticket.lane), tag, ticket.weight, served=False)
        return self.waiting[ticket.lane]

    def next(self) -> _Lane:
        return next(iter(self.waiting.values())) if self._standstill >= LONGEST_STANDSTILL else self._first()

    def charge(self, lane: _Lane, ticket: Ticket) -> None:
        step = max(ticket.costs) / ticket.weight
        if self._standstill >= LONGEST_STANDSTILL:
            self._standstill, tag = 0, max(lane.tag, self._clock + step)
        else:
            self._standstill = 0 if lane.tag > self._clock else self._standstill + 1
            self._clock, tag = lane.tag, lane.tag + step
        self._enter(lane, tag, ticket.weight, served=True)
        if not lane.places:
            self.rest(lane)

    def rest(self, lane: _Lane) -> None:
        del self.waiting[lane.name]
        self._resting[lane.name] = lane.tag
        if len(self._resting) > REMEMBERED_LANES:
            self._resting.popitem(last=False)

    def correct(self, name: str, step: float) -> None:
        if lane := self.waiting.get(name):
            lane.tag += step
            heapq.heappush(self._order, (lane.tag, lane.tie_break, name))
        elif name in self._resting:
            self._resting[name] += step

    def _enter(self, lane: _Lane, tag: float, weight: float, *, served: bool) -> None:
        lane.tag, lane.tie_break = tag, (served, 1 / weight, next(self._serial))
        self.waiting[lane.name] = lane
        self.waiting.move_to_end(lane.name)
        heapq.heappush(self._order, (tag, lane.tie_break, lane.name))
        if len(self._order) > 2 * len(self.waiting) + STEPS:
            self._order = sorted((each.tag, each.tie_break, each.name) for each in self.waiting.values())

    def _first(self) -> _Lane:
        while True:
            tag, tie_break, name = self._order[0]
            if (lane := self.waiting.get(name)) and (lane.tag, lane.tie_break) == (tag, tie_break):
                return lane
            heapq.heappop(self._order)


class MemoryQuota:
    def __init__(self, throttles: dict[str, float]) -> None:
        self.lanes = _Lanes()
        self.seats: dict[str, _Seat] = {}
        self._throttles = throttles

    def ask(self, ask: Ask, time: float) -> Answer:
        now = round(time * MICROS) + 1  # never 0, which stands for "now" in a ticket
        self.seats = {id: seat for id, seat in self.seats.items() if id == ask.seat or now - seat.heard <= ask.lapse}
        seat = self.seats.setdefault(ask.seat, _Seat())
        if seat.asks != ask.number or not ask.waiting:
            del self.seats[ask.seat]
            return Answer([], False, now, 0, len(self.seats))
        seat.asks, seat.heard = seat.asks + 1, now
        for ticket in ask.leaving:
            seat.tickets.pop(ticket.number, None)
            seat.set_aside.pop(ticket.number, None)
        for ticket in ask.joining:
            seat.tickets[ticket.number] = ticket
            heapq.heappush(self.lanes.join(ticket).places, (ticket.since or now, ticket.number, ask.seat))
        permits: list[int] = []
        due_in = self._owed(ask.pause, time) - BURST
        if due_in <= 0:
            due_in = self._set_aside([self._owed(name, time) for name in ask.throttles])
            for ticket in seat.set_aside.values():
                for name, cost in zip(ask.throttles, ticket.costs, strict=True):
                    self._throttles[name] = max(self._throttles.get(name, time), time) + cost / MICROS
            permits, seat.set_aside = list(seat.set_aside), {}
        if len(permits) == ask.waiting:
            del self.seats[ask.seat]
        return Answer(permits, ask.seat in self.seats, now, due_in, len(self.seats))

    def _owed(self, throttle: str, time: float) -> int:
        return round(max(0.0, self._throttles.get(throttle, time) - time) * MICROS)

    def _set_aside(self, owed: list[int]) -> int:
        """Give out the permits that are due, and return the time until the next."""
        held = (ticket.costs for seat in self.seats.values() for ticket in seat.set_aside.values())
        owed = [sum(costs) for costs in zip(owed, *held, strict=True)]
        for _ in range(STEPS):
            if not self.lanes.waiting:
                return BURST
            lane = self.lanes.next()
            if not lane.places:
                self.lanes.rest(lane)
                continue
            _, number, name = lane.places[0]
            seat = self.seats.get(name)
            if seat is None or number not in seat.tickets:
                heapq.heappop(lane.places)
                continue
            if max(owed) > BURST:
                return max(owed) - BURST
            heapq.heappop(lane.places)
            ticket = seat.set_aside[number] = seat.tickets.pop(number)
            owed = [sum(costs) for costs in zip(owed, ticket.costs, strict=True)]
            self.lanes.charge(lane, ticket)
        return 0
