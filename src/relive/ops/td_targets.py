"""The parts of TD targets: greedy and soft policies, Munchausen's bonus, CQL's penalty and V-trace."""

from torch import Tensor

ILLEGAL = -1e30  # finite, so that 0 times it is still 0


def gather_action(outputs: Tensor, action: Tensor) -> Tensor:
    """Returns each row's outputs for its action.

    outputs: [batch, actions] or [batch, actions, width]. action: [batch].
    """
    index = action.unsqueeze(1) if outputs.ndim == 2 else action.reshape(-1, 1, 1).expand(-1, 1, outputs.shape[2])
    return outputs.gather(1, index).squeeze(1)


def expected_value(outputs: Tensor, policy: Tensor) -> Tensor:
    """Returns the expectation of each row's outputs under `policy`, [batch, actions]."""
    return (outputs * (policy if outputs.ndim == 2 else policy.unsqueeze(2))).sum(1)


def masked_argmax(values: Tensor, mask: Tensor | None) -> Tensor:
    """Returns the best legal action, [batch]. values, mask: [batch, actions]."""
    return (values if mask is None else values.where(mask, ILLEGAL)).argmax(1)


def soft_policy(values: Tensor, mask: Tensor | None, temperature: float) -> tuple[Tensor, Tensor]:
    """Returns π = softmax(values / temperature) over the legal actions, and temperature × log π."""
    logits = values / temperature
    log_policy = (logits if mask is None else logits.where(mask, ILLEGAL)).log_softmax(1)
    return log_policy.exp(), temperature * log_policy


def v_trace(
    value: Tensor,
    reward: Tensor,
    discount: Tensor,
    next_value: Tensor,
    successor: Tensor,
    is_followed: Tensor,
    ratio: Tensor,
    clip: float,
    n_step: int,
) -> tuple[Tensor, Tensor]:
    """Returns V-trace's value targets and advantages, from steps of an older policy (Espeholt et al., 2018).

    All are [batch], of single steps. Where `is_followed` is 1, `successor` is the index of the episode's next step.
    `ratio` is each action's probability now, over its probability when it was taken.
    """
    error = reward + discount * next_value - value
    own = ratio.clamp(max=clip) * error
    carried = discount * is_followed
    later = 0 * error  # what the next step's target adds to its value, discounted
    for _ in range(n_step - 1):
        later = carried * (own + ratio.clamp(max=1) * later).index_select(0, successor)
    return value + own + ratio.clamp(max=1) * later, error + later
