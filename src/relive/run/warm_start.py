"""Starts a new run from what another has learned."""

from pathlib import Path

from relive.envs.spaces import check_same_spaces
from relive.errors import ReliveError
from relive.replay.links import NO_ROW
from relive.run.checkpoints import Checkpoints
from relive.run.folder import RunFolder
from relive.run.learner import Learner
from relive.run.policy import PolicyFile
from relive.run.settings import RunSettings


def warm_start(learner: Learner, settings: RunSettings) -> list[str]:
    """Counters and schedules start afresh. Returns notices."""
    source, model, ring = Path(settings.warm_start).expanduser(), learner.model, learner.ring
    needs_checkpoint = settings.warm_start_optimizer or settings.warm_start_replay
    if source.is_file() and needs_checkpoint:
        raise ReliveError("A policy file holds no optimiser or replay. Give its run's folder as warm_start.")
    policy = PolicyFile.read(source if source.is_file() else RunFolder.existing(source).policy)
    model.set_weights(policy.weights, f"warm_start {source}")
    check_same_spaces(model.spaces, policy.fields, policy.actions, "This environment", f"the run in {source}")
    for updater in model.updaters:
        updater.copy_to_target()
    if not needs_checkpoint:
        return []

    state, notices = Checkpoints(RunFolder(source).checkpoints).load(ring if settings.warm_start_replay else None)
    if settings.warm_start_replay:
        ring.tails[:] = NO_ROW  # that run's open episodes end where they are
        ring.allow_streams(settings.envs or 1)
        if dropped := state["replay"]["end"] - state["replay"]["oldest"] - ring.rows:
            notices.append(f"The oldest {dropped:,} rows of that replay did not fit in replay_capacity.")
    if settings.warm_start_optimizer:
        model.restore(state["model"], f"warm_start {source}")
        for updater in model.updaters:
            updater.syncs = 0
    return notices
