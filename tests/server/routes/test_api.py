"""The key, the descriptive routes, and bad requests."""

import json
import re

import httpx
import pytest

from taskapps.contracts import InfoResponse, TaskInfo
from tests.support.server import error_of, ok, rollout_body

ADD = [{"tool": "add", "args": {"amount": 1}}]


@pytest.fixture
def stranger(toys):
    with httpx.Client(base_url=toys.url, trust_env=False, verify=False) as client:
        yield client


def test_every_documented_route_but_the_root_needs_the_key(stranger, toys):
    paths = ok(stranger.get("/openapi.json"))["paths"]
    assert {"/rollout", "/apps/{app}/rollout", "/apps/{app}/env/{name}/step"} <= set(paths)
    for path, operations in paths.items():
        for method, operation in operations.items():
            declared = {
                each["name"] for each in operation.get("parameters", ()) if each["in"] == "path"
            }
            assert declared == set(re.findall(r"{(\w+)}", path))
            url = re.sub(r"{\w+}", "counter", path)
            response = stranger.request(method, url, headers={"X-API-Key": toys.key[:-1]})
            if path in ("/", "/apps/{app}/"):
                assert response.status_code == 200
            else:
                assert error_of(response, 401)["code"] == "unauthorised"
                assert toys.key[:6] not in response.text
    assert stranger.head("/").status_code == stranger.get("/docs").status_code == 200
    assert stranger.get("/apps/TALLY").status_code == 200
    assert "counter" not in error_of(stranger.get("/apps/count"), 401)["message"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"X-API-Keys": "wrong, second-key"}, 200),
        ({"Authorization": "bearer third-key", "X-API-Key": "wrong"}, 200),
        ({"Authorization": "Basic third-key"}, 401),
        ({"X-API-Key": ","}, 401),
        ({"X-API-Key": "é".encode()}, 401),
        ({}, 401),
    ],
)
def test_the_headers_that_may_hold_a_key(stranger, headers, status):
    assert stranger.get("/health", headers=headers).status_code == status


def test_the_small_routes(toys):
    base = "/apps/Tally"
    assert ok(toys.http.get(base)) == {"status": "ok", "service": "counter"}
    assert ok(toys.http.get(f"{base}/health")) == {"healthy": True, "auth": {"required": True}}
    assert ok(toys.http.get(f"{base}/health/rollout")) == {"ok": True, "authorized": True}
    assert ok(toys.http.post(f"{base}/done")) == {"ok": True, "service": "counter"}
    assert toys.http.options("/rollout").status_code == 405


def test_info_describes_one_app_and_lists_all(toys):
    info = InfoResponse.model_validate(ok(toys.http.get("/info")))
    assert info.service["task"]["id"] == "counter"
    assert info.options["properties"]["goal"]["default"] == 10
    assert {app.name: app.problem for app in info.apps}["lacking"].endswith("Install it.")
    assert ok(toys.http.get("/info?env_name=dice")) == ok(toys.http.get("/apps/dice/info"))


def test_task_info_for_no_seed_one_and_several(toys):
    assert ok(toys.http.get("/task_info"))["taskset"]["default_split"] == "train"
    assert TaskInfo.model_validate(ok(toys.http.get("/task_info?seed=4"))).environments == [
        "counter"
    ]
    several = ok(toys.http.get("/apps/dice/task_info?seed=1&seeds=2"))
    assert [task["task_metadata"]["seed"] for task in several] == [1, 2]
    assert toys.http.get("/task_info?seed=x").status_code == 422
    error_of(toys.http.get("/task_info", params={"seed": list(range(257))}), 422)


@pytest.mark.parametrize(
    ("app", "cause"), [("lacking", "Install it."), ("unimportable", "no_such_module")]
)
def test_an_unavailable_app_answers_503_with_its_remedy(toys, app, cause):
    for response in (
        toys.rollout(app, ops=ADD),
        toys.http.post(f"/env/{app}/initialize"),
        toys.http.get(f"/apps/{app}/task_info"),
        toys.http.get(f"/apps/{app}/health"),
    ):
        assert cause in error_of(response, 503)["message"]
    ok(toys.http.get("/health"))


def test_a_prefix_names_the_app(toys):
    assert (
        ok(toys.http.post("/apps/counter/rollout", json=rollout_body(None, ops=ADD)))["metrics"][
            "mean_return"
        ]
        == 1
    )
    assert "env_name" in error_of(toys.rollout(None, ops=ADD), 422)["message"]
    error_of(toys.http.post("/apps/counter/rollout", json=rollout_body("dice", ops=ADD)), 404)
    assert "Did you mean 'counter'" in error_of(toys.rollout("conuter", ops=ADD), 404)["message"]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"ops": ["agent", "dance"]}, "ops.1"),
        ({"ops": [{"type": 5}]}, "ops.0"),
        ({"ops": ["env"]}, "ops"),
        ({"ops": ["agent"]}, "inference_url"),
        ({"policy": {"provider": "nobody"}}, "nobody"),
        ({"policy": {"inference_url": "ftp://127.0.0.1"}}, "inference_url"),
        ({"policy": {"inference_url": "http://127.0.0.1:1", "api_key": "a\nb"}}, "api_key"),
        ({"policy": {"inference_url": "http://127.0.0.1:1", "extra_body": {"n": 2}}}, "extra_body"),
        ({"ops": ADD, "config": {"goal": "far"}}, "env.config.goal"),
        ({"ops": ADD, "seed": 2**63}, "seed"),
        ({"ops": ADD, "run_id": "a\x00b"}, "run_id"),
        ({"ops": ADD, "mode": "fun"}, "mode"),
    ],
)
def test_a_bad_field_is_named(toys, fields, named):
    response = toys.rollout("counter", **fields)
    assert response.status_code == 422
    assert named in response.text


@pytest.mark.parametrize(
    "content",
    [b"{", b"", b"[]", b"\xff\xfe", b"[" * 100_000, b'{"run_id": "\\ud800"}', b'{"a": NaN}'],
)
def test_malformed_json_is_a_422(toys, content):
    response = toys.http.post("/rollout", content=content)
    assert (response.status_code, type(response.json()["detail"])) == (422, list)


def test_a_schema_error_does_not_repeat_the_request(toys):
    response = toys.http.post("/rollout", json={"policy": {"config": {"api_key": "sk-hush-hush"}}})
    assert response.status_code == 422
    assert "hush" not in response.text


def test_a_body_is_json_whatever_it_is_called_and_null_means_default(toys):
    body = rollout_body(
        "counter", ops=ADD, record=None, mode=None, unknown=1, policy={"use_tools": None}
    )
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    ok(
        toys.http.post(
            "/rollout", content=b"\xef\xbb\xbf" + json.dumps(body).encode(), headers=form
        )
    )


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_over_the_limit_is_a_413(toys, chunked):
    content = b" " * 200_001
    response = toys.http.post("/rollout", content=iter([content]) if chunked else content)
    assert "200000 bytes" in error_of(response, 413)["message"]
