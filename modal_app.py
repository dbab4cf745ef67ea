"""`modal deploy modal_app.py`: by default one container, with SQLite on a volume.

The apps, keys and options come from the environment and `.env`: see docs/deployment.md.
"""

from server.deploy.modal_service import build_app
from server.deploy.plan import make_plan

app, serve = build_app(make_plan("modal"))
