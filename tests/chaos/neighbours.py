"""Runs that could hurt the others: those whose tool kills or blocks its worker, and floods."""

import asyncio

from tests.support.waiting import eventually

from .cut_short import ending_of, read_back


class Neighbours:
    """Adds such runs to a `Load`. The task group `group` owns what is left of a flood while other faults go on.

    `endings` maps the ids of rough runs to (team, status). `floods` has pairs: the ids in a flood, and those behind it.
    """

    def __init__(self, load, group):
        self.endings = {}
        self.floods = []
        self._load = load
        self._group = group

    async def rough(self, team):
        id, client = f"rough-{len(self.endings)}", self._load.client
        run = await client.submit(team, f"Do {id}.", run_id=id)
        await ending_of(run)
        self.endings[id] = team, (await run.status()).model_dump()
        self._load.conversations[id] = await read_back(client, [run])

    async def flood(self, tenant, size):
        """Returns when the runs behind the flood have ended, so that no later fault can hold them up."""
        flood, behind = [], []
        for _ in range(size):
            self._group.create_task(self._load.one("sequential", (tenant, "normal"), flood.append))
        await eventually(lambda: len(flood) == size)
        lanes = ("latecomer", "normal"), ("latecomer", "high")
        await asyncio.gather(*(self._load.one("sequential", lane, behind.append) for lane in lanes))
        self.floods.append((flood, behind))
