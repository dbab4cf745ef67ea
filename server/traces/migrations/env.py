"""Alembic's entry point. `server.traces.database` calls it with a locked connection."""

from alembic import context

from server.traces.database import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
