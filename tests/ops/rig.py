"""An app whose turns a test can hold and release, and a reader for a process's endpoints."""

import re
from pathlib import Path

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import eventually

APP = str(Path(__file__).with_name("held_app.py"))


async def holders(folder, count=1):
    """The process of each entry into the tool `hold`, once there have been `count`."""
    record = folder / "held"
    await eventually(lambda: record.exists() and len(record.read_text().split()) >= count)
    return [int(pid) for pid in record.read_text().split()]


def release(folder):
    (folder / "released").touch()


class Endpoints:
    def __init__(self, url):
        self.url = url

    @classmethod
    def of(cls, process):
        return cls(re.search(rf"Process {process.pid} serves .*? at (http://[\d.:]+)", process.output)[1])

    async def get(self, path):
        async with aiohttp.request("GET", self.url + path) as response:
            return response.status, (await response.text()).strip()

    async def answers(self, path, *expected):
        async def check():
            return await self.get(path) == expected

        await eventually(check)

    async def samples(self, name, **labels):
        _, page = await self.get("/metrics")
        every = (sample for family in text_string_to_metric_families(page) for sample in family.samples)
        return [sample.value for sample in every if sample.name == name and labels.items() <= sample.labels.items()]

    async def reaches(self, value, name, **labels):
        async def check():
            return sum(await self.samples(name, **labels)) == value

        await eventually(check)
