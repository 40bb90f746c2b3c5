from pathlib import Path

from orchestrations import App, FunctionAgent, SequentialOrchestration


async def test_attached_files_arrive_with_their_types_and_are_shown(redis_runtime, retinue):
    reader = FunctionAgent("reader", lambda said: " ".join(f"{f.media_type}:{len(f.data)}" for f in said[0].files))
    await App("shop", [SequentialOrchestration([reader], name="s")]).host(await redis_runtime())
    files = {"scan": b"%PDF-1.7", "app.ts": b"let a", "rows.csv": b"a,b", "rows.csv.gz": b"\x1f\x8b"}
    for name, data in files.items():
        Path(name).write_bytes(data)
    done = await retinue("submit", "s", "Read.", "--run-id", "r", "--json", *(f"--attach={name}" for name in files))
    types = done.json["result"]["content"].split()
    assert (types[0], types[2:]) == ("application/pdf:8", ["text/csv:3", "application/octet-stream:2"])
    assert types[1].startswith("text/")
    assert "scan (application/pdf, 8 bytes)" in (await retinue("show", "r")).out
    assert "cannot be attached" in (await retinue("submit", "s", "Read.", "--attach", "none.pdf", code=1)).err
    await retinue("submit", "s", "--file", "rows.csv", "--attach", "scan", code=2)
