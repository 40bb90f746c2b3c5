import asyncio
import signal
from pathlib import Path

import pytest

from orchestrations import App, FunctionAgent, SequentialOrchestration
from runtime_core import ConfigurationError
from tests.support.waiting import eventually
from worker.console.task_files import read_tasks


async def test_an_interrupted_batch_is_bounded_and_repeats_no_task(fleet, redis_runtime, retinue):
    begun, gate = [], asyncio.Event()

    async def work(messages):
        begun.append(messages[-1].content)
        if len(begun) > 4:
            await gate.wait()
        return messages[-1].content.upper()

    runtime = await redis_runtime()
    await App("b", [SequentialOrchestration([FunctionAgent("w", work)], name="work")]).host(runtime)
    tasks = [f"task {number}" for number in range(12)] + ["task 0"]
    Path("tasks.txt").write_text("\n".join(tasks))
    first = await fleet.start("submit", "work", "--file", "tasks.txt", "--concurrency", 3, ready=None)
    await eventually(lambda: len(begun) >= 7)
    first.signal(signal.SIGINT)
    assert await first.wait() == 130
    assert len((await retinue("runs", "--json")).json["items"]) == 7

    gate.set()
    Path("tasks.txt").write_text("\n".join(["new", *tasks]))
    results = (await retinue("submit", "b.work", "--file", "tasks.txt")).lines
    assert [each["result"]["content"] for each in results] == [task.upper() for task in ["new", *tasks]]
    assert sorted(begun) == sorted(["new", *tasks])


async def test_failed_tasks_are_retried_only_when_asked(desk, retinue):
    batch, tasks = ("submit", "print", "--file", "-"), '{"task": "Hi.", "run_id": "r"}\n'
    await retinue(*batch, input=tasks, code=3)
    desk.broken.clear()
    await retinue(*batch, input=tasks, code=3)
    retried = (await retinue(*batch, "--retry-failed", input=tasks)).json
    assert (retried["retry_of"], retried["state"]) == ("r", "completed")
    assert (await retinue(*batch, input=tasks)).json == retried


async def test_a_bad_line_is_named_before_anything_is_submitted(desk, retinue):
    done = await retinue("submit", "say", "--file", "-", input='{"task": "a"}\n\n{"task": "b"\n', code=1)
    assert "line 3" in done.err
    assert (await desk.client.runs()).items == []


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r", "\n \n"])
@pytest.mark.parametrize(
    ("name", "lines"), [("t.txt", ["café ", "a\u2028b"]), ("t.jsonl.txt", ['{"task": "café"}', '"a\u2028b"'])]
)
def test_files_as_editors_save_them_give_the_same_tasks(tmp_path, name, lines, newline):
    (tmp_path / name).write_bytes(newline.join(lines).encode("utf-8-sig"))
    assert [line.task.task for line in read_tasks(str(tmp_path / name))] == ["café", "a\u2028b"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.txt", "a\ncafé".encode("cp1252"), "line 2: this is not UTF-8"),
        ("t.txt", "a".encode("utf-16"), "Save it as UTF-8"),
        ("t.txt", "a".encode("utf-16-le"), "Save it as UTF-8"),
        ("t.txt", b"\n", "no tasks"),
        ("t.csv", b"task\na", "is a table"),
        ("t", b'[\n{"task": "a"}\n]', "is a JSON array"),
        ("t.jsonl", b'{"task": "a", "tone": "b"}', "line 1: 'tone'"),
        ("t.jsonl", b'{"task": " "}', "line 1: 'task'"),
        ("t.jsonl", b'{"task": "a", "run_id": 1}\n{"task": "b", "run_id": "1"}', "line 2: line 1 has"),
    ],
)
def test_a_file_that_cannot_be_read_names_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ConfigurationError, match=cause):
        read_tasks(str(tmp_path / name))
