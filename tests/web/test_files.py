from base64 import b64encode

from orchestrations import App, FunctionAgent, SequentialOrchestration
from tests.web.teams import problem


async def test_a_message_takes_files_as_base64(runtime, serve):
    reader = FunctionAgent("reader", lambda messages: messages[0].files[0].data.hex())
    await App("shop", [SequentialOrchestration([reader], name="s")]).host(runtime)
    http = await serve(runtime)
    file = {"data": b64encode(b"\xfb\xff").decode(), "media_type": "image/png", "name": "a.png"}

    async def submit(**changes):
        return await http.post("/v1/runs", json={"orchestration": "s", "task": [{"files": [file | changes]}]})

    path = (await submit()).headers["location"]
    assert (await http.get(path, params={"wait": 50})).json()["text"] == "fbff"
    task, reply = (await http.get(f"{path}/transcript")).json()["items"]
    assert (file.items() <= task["files"][0].items(), "files" in reply) == (True, False)
    for wrong in ({"data": "no base64!"}, {"data": 1}, {"media_type": "png"}):
        assert problem(await submit(**wrong)) == (400, "invalid_request")
