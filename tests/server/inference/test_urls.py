"""The URL rules, as pure functions: nothing here opens a connection."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from server.inference.client import retry_after_s
from server.inference.urls import (
    InferenceUrl,
    is_allowed_host,
    is_forbidden_address,
    redirect_target,
)
from taskapps import BadRequest

H, C = "https://model.example:8443", "/v1/chat/completions"


@pytest.mark.parametrize(
    ("given_url", "completed"),
    [
        ("", C),
        ("/", C),
        ("/v1", C),
        ("/v1/", C),
        ("/v1beta/openai/", "/v1beta/openai/chat/completions"),
        ("/chat", "/chat/completions"),
        ("/chat/completions", "/chat/completions"),
        ("/openai" + C, "/openai" + C),
        ("/api", "/api" + C),
        ("/proxy/groq", "/proxy/groq" + C),
        ("/v1?key=a/b", C + "?key=a/b"),
        ("/v1?base=a/v1", C + "?base=a/v1"),
        ("?cid=t", C + "?cid=t"),
        ("/v1?cid=t&a=1", C + "?cid=t&a=1"),
        ("?cid=t" + C, C + "?cid=t"),
        ("?cid=t" + C + "&a=1", C + "?cid=t&a=1"),
        ("?cid=t" + C + "?a=1", C + "?cid=t&a=1"),
        ("?cid=t&a=1" + C, C + "?cid=t&a=1"),
        ("/api?cid=t" + C, "/api" + C + "?cid=t"),
        ("/v1?cid=t/chat/completions", C + "?cid=t"),
        ("?cid=t/v1", C + "?cid=t"),
        (C + "?cid=t" + C, C + "?cid=t"),
        ("?cid=a/v1b", C + "?cid=a/v1b"),
    ],
)
def test_completion(given_url, completed):
    assert str(InferenceUrl.parse(f"  {H}{given_url}\n")) == H + completed


@pytest.mark.parametrize(
    "url",
    [
        "file:///x",
        "localhost:8000",
        "http://",
        "http://a:99999",
        "http://[",
        "http://u:p@a",
        "http://a b",
    ],
)
def test_other_urls_are_refused(url):
    with pytest.raises(BadRequest, match="inference_url"):
        InferenceUrl.parse(url)


@pytest.mark.parametrize(
    "host",
    [
        "169.254.7.7",
        "169.254.7.7.",
        "2851997447",
        "0xa9fe0707",
        "0251.0376.7.7",
        "169.254.1799",
        "fe80::7",
        "fe80::7%1",
        "::ffff:169.254.7.7",
        "64:ff9b::a9fe:707",
    ],
)
def test_link_local_addresses_in_every_spelling(host):
    assert is_forbidden_address(host)
    with pytest.raises(BadRequest, match="link-local"):
        InferenceUrl.parse(f"http://[{host}]" if ":" in host else f"http://{host}")


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "10.0.0.1", "169.254.example"])
def test_other_addresses_are_not_forbidden(host):
    assert not is_forbidden_address(host)


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("http://GPU.example", True),
        ("http://a.b.pool.example", True),
        ("http://box.example:8000", True),
        ("http://box.example:8001", False),
        ("http://evilpool.example", False),
        ("http://gpu.example.evil.example", False),
    ],
)
def test_the_allow_list(url, allowed):
    hosts = ["gpu.example", "*.pool.example", "box.example:8000"]
    assert is_allowed_host(InferenceUrl.parse(url), hosts) == allowed


@pytest.mark.parametrize(
    ("location", "followed"),
    [
        ("/other?x=1", True),
        ("https://A.example:443/x", True),
        ("http://a.example/x", False),
        ("https://a.example:444/x", False),
        ("//b.example/x", False),
        ("https://a.example@b.example/", False),
        ("https://[", False),
    ],
)
def test_redirects(location, followed):
    assert (redirect_target(URL("https://a.example/v1"), location) is not None) == followed


@given(st.text(), st.text())
def test_any_text_is_refused_or_completes_for_good(path, query):
    try:
        url = InferenceUrl.parse(f"{H}/{path}?{query}")
    except BadRequest:
        return
    assert url.origin == H
    assert url.path.endswith("/chat/completions")
    assert InferenceUrl.parse(str(url)) == url


@given(
    st.text(min_size=1, max_size=50).filter(lambda cid: cid.isprintable() and cid == cid.strip())
)
def test_any_cid_comes_first_and_reads_back(cid):
    url = InferenceUrl.parse(f"{H}?a=1&cid=old").with_cid(cid)
    assert "?cid=" in str(url)
    assert URL(str(url), encoded=True).query == {"cid": cid, "a": "1"}


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "2"}, 2),
        ({"retry-after": "2", "retry-after-ms": "500"}, 0.5),
        ({"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"retry-after": "nan"}, 0),
        ({"retry-after": "-3"}, 0),
        ({}, 0),
    ],
)
def test_retry_after(headers, seconds):
    assert retry_after_s(headers) == seconds
