"""An episode whose caller gives the actions: initialize, step and terminate."""

from contextlib import suppress

from server.rollouts.actions import read_action
from server.rollouts.host import new_record
from server.rollouts.session import Session, frame_fields, mark_unscored
from server.service import Service
from server.traces.writer import StaleWrite
from taskapps.apps import TaskApp
from taskapps.contracts import InitializeRequest, StepRequest
from taskapps.errors import BadRequest, Conflict, EnvironmentFault, NotFound
from taskapps.jsontext import JsonObject
from taskapps.values import ToolCall


async def initialize(service: Service, app: TaskApp, request: InitializeRequest) -> JsonObject:
    await service.host.load(app)
    world = request.world_config
    config = ({"difficulty": world} if isinstance(world, str) else world) | request.config
    record = new_record(
        app,
        "stepped",
        request,
        frames=request.frames,
        run_id=request.run_id,
        seed=request.seed,
        cid=request.cid,
        model=request.model,
        experiment=request.training_session_id,
    )
    async with service.host.admission[app.name]:
        session = await service.host.open_session(app, record, config, {})
        return await publish(service, session)


async def publish(service: Service, session: Session) -> JsonObject:
    """Store a new episode as open, and describe it to the caller who will play it."""
    record = session.record
    try:
        observation = await _observation(session)
        info = {
            "system_prompt": session.system_prompt(),
            "tools": record.tools,
            "task": {"id": record.task_id, "split": record.task_split, "seed": record.seed},
        }
    except BaseException:
        await session.close()
        raise
    await service.open_episodes.add(session)
    return {"env_id": record.id, "observation": observation, "info": info, "step_idx": record.turns}


async def step(service: Service, app: TaskApp, request: StepRequest) -> JsonObject:
    if not request.env_id:
        message = "env_id is missing. Give the one that initialize returned."
        raise BadRequest(message, code="missing_env_id", status=400)
    async with service.host.admission[app.name]:
        try:
            return await _step(service, app, request.env_id, request, refresh=False)
        except StaleWrite:
            # Our copy was behind. A second refusal is a real race, and the caller's to see.
            return await _step(service, app, request.env_id, request, refresh=True)


async def _step(
    service: Service, app: TaskApp, env_id: str, request: StepRequest, refresh: bool
) -> JsonObject:
    async with service.open_episodes.hold(app, env_id, refresh) as session:
        if request.step_idx not in (None, session.record.turns):
            message = f"The episode is at step {session.record.turns}, not {request.step_idx}."
            raise StaleWrite(f"{message} Nothing was played.", step_idx=session.record.turns)
        try:
            turn = await session.play(*_read_step(session, request))
            observation = await _observation(session)
            if session.episode.ended:
                session.finish()
        except EnvironmentFault as error:
            mark_unscored(session.record, error)
            await service.store.save(session.trace)
            raise
        await service.store.save(session.trace)
    info = {**turn.info, "total_reward": session.episode.total_reward}
    if turn.invalid:
        info["invalid"] = turn.invalid
    if session.record.status == "completed":
        info["stop_reason"] = session.record.stop_reason
        info["outcome_score"] = session.record.outcome_score
    return {
        "observation": observation,
        "reward": turn.reward,
        "done": turn.terminated,
        "truncated": turn.truncated,
        "info": info,
        "step_idx": turn.number,
    }


async def terminate(service: Service, app: TaskApp, env_id: str) -> None:
    """End an episode with what it has earned. One that is unknown or over is left as it is."""
    with suppress(NotFound, Conflict):
        try:
            await _terminate(service, app, env_id, refresh=False)
        except StaleWrite:
            await _terminate(service, app, env_id, refresh=True)


async def _terminate(service: Service, app: TaskApp, env_id: str, refresh: bool) -> None:
    async with service.open_episodes.hold(app, env_id, refresh) as session:
        record = session.record
        if record.turns:
            session.finish("closed")
        else:  # nothing was played, so there is no score
            record.status, record.stop_reason = "cancelled", "closed"
        await service.store.save(session.trace)


def _read_step(session: Session, request: StepRequest) -> tuple[list[ToolCall], JsonObject | None]:
    action = request.action if request.tool_calls is None else {"tool_calls": request.tool_calls}
    calls = read_action(session.episode.loaded.environment, action or {})
    if calls is not None:
        return calls, None
    if action and isinstance(action.get("text"), str):
        said = {"role": "assistant", "content": action["text"]}
        return session.read_reply(said), said
    raise BadRequest(
        'action: expected {"tool_calls": [{"tool", "args"}]}, {"tool", "args"} or {"text"}.',
        code="bad_action",
    )


async def _observation(session: Session) -> JsonObject:
    turn = session.episode.last
    picture = session.trace.frames.get(session.trace.turns[-1].frame or "")
    bulky = await session.episode.inspect()
    return {"text": turn.text, **turn.observation, **bulky, **frame_fields(picture)}
