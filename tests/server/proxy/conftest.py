import uuid

import pytest

from tests.server.proxy.agents import GROQ_KEY, OPENAI_KEY, PLUGINS
from tests.support.model import ScriptedModel, say
from tests.support.server import Server, free_port


@pytest.fixture(scope="session")
def _vendors():
    with ScriptedModel() as first, ScriptedModel() as second, ScriptedModel() as third:
        yield {"openai": first, "groq": second, "local": third}


@pytest.fixture
def vendor(_vendors):
    """Stands for OpenAI."""
    return _vendors["openai"].script(say("Hello."))


@pytest.fixture
def groq(_vendors):
    return _vendors["groq"].script(say("Hello."))


@pytest.fixture
def local(_vendors):
    """A vendor that the operator added, with no key."""
    return _vendors["local"].script(say("Hello."))


@pytest.fixture(scope="session")
def server(tmp_path_factory, _vendors):
    with Server(
        tmp_path_factory.mktemp("proxy"),
        arguments=("--log-level", "debug"),
        TASKAPPS_APPS=PLUGINS,
        TASKAPPS_VENDORS="local, dead, engine",
        TASKAPPS_INFERENCE_RETRY_S=0,
        OPENAI_BASE_URL=_vendors["openai"].url + "/v1",
        OPENAI_API_KEY=OPENAI_KEY,
        GROQ_BASE_URL=_vendors["groq"].url + "/openai/v1",
        GROQ_API_KEY=GROQ_KEY,
        LOCAL_BASE_URL=_vendors["local"].url,
        ENGINE_BASE_URL=_vendors["local"].url + "/engine",
        ENGINE_DIALECT="synth",
        DEAD_BASE_URL=f"http://127.0.0.1:{free_port()}/v1?token=url-secret-0123",
        DEAD_API_KEY=OPENAI_KEY,
    ) as running:
        yield running


@pytest.fixture(scope="session")
def replica(tmp_path_factory, server, _vendors):
    """Shares the database. It hosts one app, has no key for Groq, and has little patience."""
    home = tmp_path_factory.mktemp("replica")
    (home / "one.py").write_text(
        PLUGINS.read_text().replace('register_task_app("count", Count)', "")
    )
    with Server(
        home,
        TASKAPPS_APPS=home / "one.py",
        TASKAPPS_DB_URL=f"sqlite:///{server.database}",
        TASKAPPS_INFERENCE_TIMEOUT_S=2,
        TASKAPPS_MAX_LIVE_EPISODES=2,
        TASKAPPS_MAX_RUNNING=1,
        TASKAPPS_MAX_QUEUED=0,
        OPENAI_BASE_URL=_vendors["openai"].url + "/v1",
        OPENAI_API_KEY=OPENAI_KEY,
        GROQ_BASE_URL=_vendors["groq"].url + "/openai/v1",
    ) as running:
        yield running


@pytest.fixture
def cid():
    return f"trace_{uuid.uuid4().hex}"
