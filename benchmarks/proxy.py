"""CPU that the proxy spends on a call, and whether it holds a stream's chunks back."""

import asyncio
import json
import statistics
import time
import uuid

import aiohttp
from aiohttp import web

from benchmarks.harness import our_server, report, stand_in_model, usage_of
from tests.support.model import ScriptedModel

CONCURRENCY = 256
TURNS = 8
CHUNKS = 10
CHUNK_GAP_S = 0.05


def request_of(turn):
    """A conversation that grows by a 500-character observation a turn."""
    messages = [{"role": "system", "content": "Play well. " * 100}]
    for number in range(turn + 1):
        messages.append({"role": "user", "content": f"Turn {number:3}. " * 50})
        messages.append({"role": "assistant", "content": "Hello."})
    return {"model": "scripted", "messages": messages[:-1]}


async def cpu_ms(server, cids):
    """One agent for each cid, all at once. The server does nothing else, so all its CPU counts."""

    async def agent(cid):
        url = f"{server.url}/proxy/v1/chat/completions" + (f"?cid={cid}" if cid else "")
        for body in bodies:
            async with http.post(url, json=body, raise_for_status=True) as response:
                await response.read()

    bodies = [request_of(turn) for turn in range(TURNS)]
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=3),
        headers={"X-API-Key": server.key},
    ) as http:
        before = usage_of(server)[0]
        await asyncio.gather(*map(agent, cids))
        return 1000 * (usage_of(server)[0] - before) / (len(cids) * TURNS)


def stream_times(server, vendor):
    """When the vendor sent each chunk, and when the caller had it."""
    sent = []

    async def answer(received):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(received.http)
        for number in range(1, CHUNKS + 1):
            finish_reason = "stop" if number == CHUNKS else None
            chunk = {"choices": [{"delta": {"content": "word "}, "finish_reason": finish_reason}]}
            sent.append(time.perf_counter())
            await response.write(f"data: {json.dumps(chunk)}\n\n".encode())
            await asyncio.sleep(CHUNK_GAP_S)
        await response.write(b"data: [DONE]\n\n")
        return response

    vendor.script(answer)
    path, body = "/proxy/slow/v1/chat/completions?cid=stream", request_of(0) | {"stream": True}
    with server.http.stream("POST", path, json=body) as response:
        lines = response.raise_for_status().iter_lines()
        return sent, [time.perf_counter() for line in lines if "word" in line]


def main():
    with (
        stand_in_model(latency_s=0.2) as model,
        ScriptedModel() as slow,
        our_server(
            TASKAPPS_APPS="math",
            TASKAPPS_VENDORS="slow",
            SLOW_BASE_URL=slow.url,
            OPENAI_BASE_URL=model,
            OPENAI_API_KEY="sk-benchmark-0123456789",
        ) as server,
    ):
        opened, alone = ([uuid.uuid4().hex for _ in range(CONCURRENCY)] for _ in range(2))
        for cid in opened:
            server.initialize("math", cid=cid)
        for name, cids in (
            ("not recorded", [None] * CONCURRENCY),
            ("recorded in open episodes", opened),
            ("recorded with no episode", alone),
        ):
            spent = asyncio.run(cpu_ms(server, cids))
            report(
                f"proxy CPU, {CONCURRENCY} at a time, {name}", f"{spent:.2f} ms", "2 ms", spent <= 2
            )
        assert server.query("SELECT count(*) AS n FROM model_calls") == [
            {"n": 2 * TURNS * CONCURRENCY}
        ]
        sent, arrived = stream_times(server, slow)
    lead_ms = 1000 * (sent[-1] - arrived[0])
    delay_ms = 1000 * statistics.median(b - a for a, b in zip(sent, arrived, strict=True))
    figures = f"{lead_ms:.0f} ms before; median delay {delay_ms:.1f} ms"
    report(
        "a stream's first chunk arrives before its last is sent", figures, "above 0", lead_ms > 0
    )


if __name__ == "__main__":
    main()
