"""A ready queue in memory, which serves lanes as `broker_redis/lua/ready.lua` does."""

import heapq
import itertools

from .._writes import Route


class ReadyQueue:
    """Each lane's actors are spaced by the lane's cost, on a virtual clock. The earliest is next."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, str, str]] = []
        self._places: dict[str, int] = {}  # of the actors that wait. Any other item of the heap was withdrawn.
        self._last: dict[str, float] = {}
        self._clock = 0.0
        self._serial = itertools.count()

    def __len__(self) -> int:
        return len(self._places)

    def add(self, actor: str, route: Route) -> None:
        time = max(self._clock + route.cost / 2, self._last.get(route.lane, -route.cost) + route.cost)
        self._last[route.lane], self._places[actor] = time, next(self._serial)
        heapq.heappush(self._heap, (time, self._places[actor], route.lane, actor))

    def withdraw(self, actor: str) -> bool:
        return self._places.pop(actor, None) is not None

    def pop(self) -> str:
        while True:
            self._clock, place, lane, actor = heapq.heappop(self._heap)
            if self._last.get(lane) == self._clock:
                del self._last[lane]
            if self._places.get(actor) == place:
                del self._places[actor]
                return actor
