"""An agent's side and a vendor's side of the proxy."""

import asyncio
import inspect
import json
from pathlib import Path

import openai
from aiohttp import web

from server.traces.store import TraceStore

PLUGINS = Path(__file__).with_name("plugins.py")
OPENAI_KEY = "sk-openai/secret-0123456789abcdef"
GROQ_KEY = "gsk_groq-secret-0123456789abcdef"
HELLO = [{"role": "user", "content": "Hello?"}]
DONE = b"data: [DONE]\n\n"


def sdk(server, base="/proxy/v1", **options):
    """The official client, as an agent sets it up."""
    http = openai.DefaultHttpxClient(trust_env=False, verify=False)
    options = {"max_retries": 0, "timeout": 60, "http_client": http, **options}
    return openai.OpenAI(base_url=server.url + base, api_key=server.key, **options)


def ask(server, base="/proxy/v1", cid=None, **body):
    body = {"model": "m", "messages": HELLO, **body}
    params = {"cid": cid} if cid else None
    return server.http.post(f"{base}/chat/completions", json=body, params=params)


def chunk(finish_reason=None, index=0, **delta):
    choice = {"index": index, "delta": delta, "finish_reason": finish_reason}
    return {"id": "c", "object": "chat.completion.chunk", "model": "m", "choices": [choice]}


def streamed(*pieces):
    """A vendor's streamed answer. A piece is a chunk, bytes, or a function of the request."""

    async def answer(received):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(received.http)
        for piece in pieces:
            if isinstance(piece, dict):
                await response.write(f"data: {json.dumps(piece)}\n\n".encode())
            elif isinstance(piece, bytes):
                await response.write(piece)
                await asyncio.sleep(0.005)
            elif inspect.isawaitable(result := piece(received)):
                await result
        return response

    return answer


def until(event):
    """A piece of a stream that waits for a threading.Event."""

    async def wait(_):
        while not event.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.005)

    return wait


def forever(_):
    return asyncio.sleep(3600)


def refusal(status, headers=None, **error):
    return web.json_response({"error": error}, status=status, headers=headers)


def traces_of(server, cid, location=None):
    """The stored episodes with this cid, oldest first."""

    async def load():
        async with await TraceStore.open(location or str(server.database)) as store:
            records = [each for each in await store.find(limit=10_000) if each.cid == cid]
            return await store.load_all(records[::-1])

    return asyncio.run(load())


def only_call(server, cid):
    (trace,) = traces_of(server, cid)
    (call,) = trace.calls
    return trace, call
