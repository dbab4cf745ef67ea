import pytest

from tests.envs.pokemon.tiny_game import build_rom
from tests.server.judging.judged import PLUGIN, giving
from tests.support.model import ScriptedModel
from tests.support.server import Server


@pytest.fixture(scope="session")
def vendor():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture(scope="session")
def server(tmp_path_factory, vendor):
    home = tmp_path_factory.mktemp("judging")
    (home / "tiny.gb").write_bytes(build_rom())
    with Server(
        home,
        TASKAPPS_APPS=f"math,crafter,verilog,pokemon_red,{PLUGIN}",
        TASKAPPS_POKEMON_ROM=home / "tiny.gb",
        TASKAPPS_INFERENCE_RETRY_S=0.6,
        OPENAI_BASE_URL=f"{vendor.url}/v1",
        OPENAI_API_KEY="sk-the-servers-own-key",
        GROQ_BASE_URL="http://127.0.0.1:9/v1",
    ) as running:
        yield running


@pytest.fixture
def judge():
    with ScriptedModel(giving(0.5)) as scripted:
        yield scripted
