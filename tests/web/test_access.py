import re

import pytest

from runtime_core import ConfigurationError
from tests.web.teams import problem, solo
from worker.gateway.server import listen

TASK = {"orchestration": "solo", "task": "Write."}


async def test_a_token_guards_all_data(gateway):
    http = await gateway(solo(), token="secret")
    paths = (await http.get("/openapi.json")).json()["paths"]
    routes = [(method, re.sub(r"{\w+}", "x", path)) for path in paths for method in paths[path]]
    for method, path in routes + [
        ("get", path) for path in ("/metrics", "/dashboard/fleet", "/dashboard/dead-letters")
    ]:
        assert problem(await http.request(method, path)) == (401, "unauthorized"), path
    for wrong in (b"Bearer", b"Bearer secre", b"Bearer secret2", b"Basic secret", b"secret", "Bearer é".encode()):
        response = await http.get("/v1/runs", headers={b"Authorization": wrong})
        assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
    assert (await http.get("/v1/runs", headers={"Authorization": "bearer secret", "Host": "shop.example"})).is_success
    for path in ("/", "/assets/main.js", "/healthz", "/readyz"):
        assert (await http.get(path)).status_code == 200


async def test_other_sites_can_neither_read_nor_write(gateway):
    http = await gateway(solo())
    strangers = [
        {"Host": "other.example"},
        {"Host": "localhost.other.example", "Origin": "http://localhost.other.example"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ]
    for headers in strangers:
        for method in ("GET", "POST", "OPTIONS"):
            response = await http.request(method, "/v1/runs", json=TASK, headers=headers)
            assert problem(response) == (403, "forbidden"), headers
            assert "access-control-allow-origin" not in response.headers
    as_a_form = await http.post("/v1/runs", json=TASK, headers={"Content-Type": "text/plain"})
    assert problem(as_a_form) == (415, "unsupported_media_type")
    own = {"Host": "localhost:8000", "Origin": "http://localhost:8000", "Sec-Fetch-Site": "same-origin"}
    assert (await http.get("/v1/runs", headers=own)).json()["items"] == []


async def test_a_link_from_another_site_opens_the_page_but_no_frame_does(gateway):
    http = await gateway(solo())
    response = await http.get("/", headers={"Sec-Fetch-Site": "cross-site"})
    policy = response.headers["content-security-policy"]
    assert response.status_code == 200
    assert "frame-ancestors 'none'" in policy and "default-src 'none'" in policy and "unsafe" not in policy


async def test_bodies_are_limited_whether_or_not_they_declare_a_length(gateway):
    http = await gateway(solo())

    async def chunks(mebibytes):
        yield b'{"orchestration": "solo", "task": "'
        for _ in range(mebibytes):
            yield b"x" * 2**20
        yield b'"}'

    json = {"Content-Type": "application/json"}
    assert problem(await http.post("/v1/runs", json={**TASK, "task": "x" * 2**22})) == (413, "too_large")
    assert problem(await http.post("/v1/runs", content=chunks(4), headers=json)) == (413, "too_large")
    assert (await http.post("/v1/runs", content=chunks(3), headers=json)).status_code == 202


@pytest.mark.parametrize(("host", "token"), [("0.0.0.0", None), ("::", None), ("127.0.0.1", "two words")])
def test_an_open_address_without_a_token_and_an_unusable_token_are_refused(host, token):
    with pytest.raises(ConfigurationError, match="RETINUE_API_TOKEN"):
        listen(host, 0, token)
