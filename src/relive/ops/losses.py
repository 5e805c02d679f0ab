"""TD errors, and losses for each sample."""

from torch import Tensor


def td_error(prediction: Tensor, target: Tensor) -> Tensor:
    """Returns target minus prediction. Shapes must be equal, as [batch, 1] against [batch] would broadcast."""
    if prediction.shape != target.shape:
        raise ValueError(f"The prediction has shape {list(prediction.shape)} but its target {list(target.shape)}.")
    return target - prediction


def squared_loss(error: Tensor) -> Tensor:
    """Returns half the squared error, whose minimum is at the targets' mean."""
    return 0.5 * error.square()


def expectile_loss(error: Tensor, expectile: float) -> Tensor:
    """Returns the asymmetric squared loss whose minimum is at that expectile (Newey and Powell, 1987)."""
    return error.square() * (1 - expectile + (2 * expectile - 1) * (error.detach() > 0).float())


def huber_loss(error: Tensor, delta: float) -> Tensor:
    """Returns the Huber loss: half the square up to `delta`, and linear beyond (Huber, 1964)."""
    # The loss's slope is the clamped error. Holding it fixed gives that gradient in one multiplication.
    slope = error.detach().clamp(-delta, delta)
    return slope * (error - 0.5 * slope)


def binary_cross_entropy(logit: Tensor, truth: Tensor) -> Tensor:
    """Returns the negative log-probability that `logit` gives `truth`, which is 0 or 1."""
    return 0.5 * (logit + logit.abs()) - logit * truth + (-logit.abs()).exp().log1p()


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip_range: Tensor) -> Tensor:
    """Returns PPO's objective, [batch], to be maximised. `ratio` is each action's probability over its old one."""
    clipped = ratio.detach().maximum(1 - clip_range).minimum(1 + clip_range) * advantage
    unclipped = ratio * advantage
    return unclipped.where(unclipped.detach() <= clipped, clipped)
