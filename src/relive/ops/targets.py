"""What a value function should have predicted."""

from torch import Tensor


def pick(values: Tensor, action: Tensor) -> Tensor:
    """Each row's value for its action.

    values: [batch, actions]. action: [batch].
    """
    return values.gather(1, action.unsqueeze(1)).squeeze(1)


def q_target(reward: Tensor, discount: Tensor, next_target: Tensor) -> Tensor:
    """The reward and the best value that follows (Watkins, 1989).

    reward, discount: [batch]. next_target: [batch, actions].
    """
    return reward + discount * next_target.amax(1)


def double_q_target(reward: Tensor, discount: Tensor, next_online: Tensor, next_target: Tensor) -> Tensor:
    """The online network picks the next action and the target network prices it (van Hasselt et al., 2016).

    reward, discount: [batch]. next_online, next_target: [batch, actions].
    """
    return reward + discount * pick(next_target, next_online.argmax(1))
