from tests.support.server import Server, ok

PLUGIN = '''
import weakref

from taskapps import Environment, Observation, Step, register_task_app, tool

ALIVE = weakref.WeakSet()

class World(Environment):
    def reset(self, seed):
        ALIVE.add(self)
        self.creatures = [[self] for _ in range(500)]
        return Observation("Ready.")

    @tool
    def count(self):
        """Count the worlds in memory."""
        return Step("", reward=len(ALIVE), done=True)

register_task_app("world", World)
'''


def test_a_quiet_server_frees_the_cycles_of_ended_episodes(tmp_path):
    (tmp_path / "world.py").write_text(PLUGIN)
    with Server(tmp_path, TASKAPPS_APPS=tmp_path / "world.py") as server:
        replies = [ok(server.rollout("world", ops=[{"tool": "count"}])) for _ in range(120)]
    assert max(reply["metrics"]["mean_return"] for reply in replies) < 80
