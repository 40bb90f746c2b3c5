"""A message in mid-run, over HTTP."""

from orchestrations import ChatAgent
from orchestrations.testing import ScriptedModel
from tests.runs.cast import chain
from tests.runs.test_send import MORE, Held, heard
from tests.web.teams import problem


async def test_it_is_heard_once_for_each_key_and_refused_when_too_late(gateway):
    held, path = Held("Too soon."), "/v1/runs/r/messages"
    http = await gateway(chain(ChatAgent("a", model=ScriptedModel(held.wait, default=heard))))
    await http.post("/v1/runs", json={"orchestration": "s", "task": "Go.", "run_id": "r"})
    await held.started.wait()
    for message in (MORE, {"content": MORE}):
        assert (await http.post(path, json={"message": message}, headers={"Idempotency-Key": "k"})).status_code == 204
    assert (await http.post(path, json={"message": {"role": "system", "content": MORE}})).status_code == 400
    held.go.set()
    assert (await http.get("/v1/runs/r", params={"wait": 30})).json()["text"] == "1"
    assert problem(await http.post(path, json={"message": MORE})) == (409, "conflict")
