"""Every route of the OpenAPI document, with limited tokens. A new route fails here until it is closed or listed."""

import re

import pytest
from fastapi import FastAPI

from orchestrations import Client
from tests.web.teams import desk, problem, solo
from tests.web.tenants import API_TOKEN, OPEN_IN_DASHBOARD, bearing, user, waiting_run
from worker.gateway import fleet, inbox, run_page
from worker.gateway.app import create_app

CHAT = {"model": "solo", "messages": [{"role": "user", "content": "Write."}]}
# What a route needs, and a body that it takes.
OPEN = {
    "POST /v1/runs": ({"submit"}, {"orchestration": "solo", "task": "Write."}),
    "GET /v1/runs": ({"read"}, None),
    "GET /v1/runs/{run_id}": ({"read"}, None),
    "GET /v1/runs/{run_id}/events": ({"read"}, None),
    "GET /v1/runs/{run_id}/transcript": ({"read"}, None),
    "POST /v1/runs/{run_id}/requests/{request_id}/answer": ({"answer", "reply"}, {"approve": True}),
    "POST /v1/runs/{run_id}/messages": ({"submit"}, {"message": "More."}),
    "POST /v1/runs/{run_id}/signals/{name}": ({"answer"}, {}),
    "POST /v1/runs/{run_id}/cancel": ({"submit"}, None),
    "POST /v1/runs/{run_id}/retry": ({"submit"}, {}),
    "POST /v1/runs/{run_id}/fork": ({"submit"}, {}),
    "GET /v1/requests": ({"read"}, None),
    "GET /v1/conversations/{conversation_id}": ({"read"}, None),
    "GET /v1/models": ({"read", "submit"}, None),
    "GET /v1/models/{model}": ({"read", "submit"}, None),
    "POST /v1/chat/completions": ({"submit"}, CHAT),
}
PERMISSIONS = {"read", "submit", "reply", "answer"}


async def routes(http):
    paths = (await http.get("/openapi.json")).json()["paths"]
    return [f"{method.upper()} {path}" for path in paths for method in paths[path]]


async def call(caller, route, id, request_id="x"):
    method, path = route.format(run_id=id, conversation_id=id, request_id=request_id, name="paid", model="solo").split()
    return await caller(method, path, json=OPEN[route][1] if route in OPEN else None)


@pytest.fixture
async def http(gateway):
    return await gateway(desk([]), solo(), token=API_TOKEN)


async def test_a_route_is_closed_unless_it_is_open_to_a_permission_of_the_token(http):
    every = await routes(http)
    assert set(OPEN) < set(every)
    for route in every:
        needed = OPEN[route][0] if route in OPEN else set()
        lacking = await user(http, tenant="acme", allow=sorted(PERMISSIONS - needed))
        assert problem(await call(lacking, route, "x")) == (403, "forbidden"), route
    ann = await user(http, tenant="acme")
    for path in ("/metrics", "/dashboard/fleet", "/dashboard/overview", "/dashboard/runs/x/prompts", "/v1/runs/"):
        assert problem(await ann.get(path)) == (403, "forbidden"), path


async def test_the_dashboards_routes_are_closed_unless_listed_even_for_a_run_in_reach(http, memory):
    await waiting_run(memory, "r", tenant="acme")
    ann = await user(http, tenant="acme", allow=sorted(PERMISSIONS))
    unlisted = [route for module in (fleet, inbox, run_page) for route in module.router.routes]
    unlisted = [route for route in unlisted if route.path not in OPEN_IN_DASHBOARD]
    assert unlisted
    for route in unlisted:
        [method], path = route.methods, re.sub("{.*?}", "r", route.path)
        assert problem(await ann(method, path)) == (403, "forbidden"), path
        assert problem(await http.request(method, path, params={"access_token": ann.token})) == (401, "unauthorized")


async def test_routes_and_apps_that_are_added_later_are_closed(memory, serve, monkeypatch):
    def with_more(*args, **options):
        app, mounted = create_app(*args, **options), FastAPI()
        app.get("/v1/runs/totals")(lambda: "private")
        app.router.routes.insert(0, app.router.routes.pop())  # before the open route whose pattern it fits
        mounted.get("/data")(lambda: "private")
        app.mount("/mounted", mounted)
        return app

    monkeypatch.setattr("tests.web.conftest.create_app", with_more)
    http = await serve(memory, API_TOKEN)
    for path in ("/v1/runs/totals", "/mounted/data"):
        assert (await bearing(http, API_TOKEN).get(path)).json() == "private"
        assert problem(await (await user(http, tenant="acme")).get(path)) == (403, "forbidden")


async def test_no_route_tells_a_run_out_of_reach_from_none_or_changes_it(http, memory):
    for owner, limits in [
        ({"tenant": "globex"}, {"tenant": "acme"}),
        ({}, {"tenant": "acme"}),
        ({"tenant": "acme", "tags": {"customer": "c1"}}, {"tenant": "acme", "tags": {"customer": "c2"}}),
        ({"tenant": "acme"}, {"tenant": "acme", "conversation_id": "mine"}),
        ({}, {"conversation_id": "own"}),
    ]:
        await check_out_of_reach(http, memory, owner, limits)
        await Client(memory).delete_conversation("theirs")


async def check_out_of_reach(http, memory, owner, limits):
    ann = await user(http, allow=sorted(PERMISSIONS), **limits)
    named = [route for route in await routes(http) if re.search(r"{(run|conversation)_id}", route)]
    before = [await call(ann, route, "theirs") for route in named]
    run, request = await waiting_run(memory, "theirs", **owner)
    status = await run.status()

    for route, absent in zip(named, before, strict=True):
        present = await call(ann, route, "theirs", request.id)
        assert (present.status_code, present.text) == (404 if route in OPEN else 403, absent.text), route
    for route in set(await routes(http)) - set(named):
        assert not re.search("theirs|teapot", (await call(ann, route, "theirs")).text), route
    for path in ("/v1/runs", "/v1/requests"):
        for query in ("conversation_id=theirs", "tenant=globex", "tag=customer=c1", "text=teapot"):
            response = await ann.get(f"{path}?{query}")
            assert response.status_code == 403 or response.json()["items"] == [], (path, query)

    own = {"orchestration": "solo", "task": "Write.", "if_busy": "queue"}
    mine = (await ann.post("/v1/runs", json=own)).json()["run_id"]
    answered = await ann.post(f"/v1/runs/{mine}/requests/{request.id}/answer", json={"approve": True})
    assert problem(answered) == (409, "request_closed")
    after = await run.status()
    assert (after.state, after.requests, after.turns) == ("waiting", [request], status.turns)
    assert len((await Client(memory).runs(conversation_id="theirs")).items) == 1


async def test_every_open_route_serves_a_run_in_reach(http, memory):
    ann = await user(http, tenant="acme")
    for number, route in enumerate(OPEN):
        run, request = await waiting_run(memory, f"r{number}", tenant="acme")
        if route.endswith("/events"):
            await run.cancel()
        response = await call(ann, route, run.run_id, request.id)
        assert response.is_success or (route.endswith("/retry") and "only a failed run" in response.text), route
    assert {each.tenant for each in (await Client(memory).runs()).items} == {"acme"}
