"""A test of the Markov property: whether an episode's past predicts what the present observation cannot.

A model of the present predicts each reward and each change of the observation. Summaries of the past, as
`memory=traces` would give, then try to predict its errors. Both are judged on steps that they were not fitted to.
"""

from dataclasses import dataclass

import numpy as np

from relive.core.traces import KEPT_SHARES
from relive.core.types import Array

_RANDOM_FEATURES = 256
_CHOSEN_FEATURES = 16  # of the past, for each target
_MOST_TARGETS = 64
_BLOCK_STEPS = 100  # that stay together in one half, as neighbouring steps are alike
_LARGEST_ERROR = 3  # in standard deviations, so that no rare step decides


@dataclass(frozen=True)
class Transitions:
    """Consecutive steps, as floats. Categories are one-hot."""

    observation: Array  # [steps, size]
    action: Array  # [steps, size]
    reward: Array  # [steps]
    next_observation: Array
    is_first: Array  # [steps]: whether each begins an episode
    is_terminal: Array


def unexplained_shares(steps: Transitions) -> Array:
    """Returns the share of variance that the present leaves, and so the most that the past could explain."""
    return np.asarray(np.square(_errors_of_the_present(steps)[1]).mean(0))


def _errors_of_the_present(steps: Transitions) -> tuple[Array, Array, Array]:
    """Returns the features, the errors for the reward and for each change, and which steps are in the first half."""
    changes = (steps.next_observation - steps.observation)[:, :_MOST_TARGETS]
    targets = _standardized(np.column_stack([steps.reward, changes]))
    inputs = np.column_stack([_standardized(steps.observation), _standardized(steps.action), steps.is_terminal])
    half = np.arange(len(targets)) // _BLOCK_STEPS % 2 == 0
    present = _present_features(inputs, np.random.default_rng(0))
    return present, (targets - _cross_fitted(present, targets, half)).clip(-_LARGEST_ERROR, _LARGEST_ERROR), half


def gains_from_the_past(steps: Transitions) -> Array:
    """Returns the further share of variance that the past explains: the reward's, and then each change's."""
    observation, action = _standardized(steps.observation), _standardized(steps.action)
    present, errors, half = _errors_of_the_present(steps)
    sizes = _cross_fitted(present, np.abs(errors), half).clip(0)
    past = _standardized(_past_features(observation, action, steps.is_first))
    # What the past says may depend on the action, and may matter only in the states where the errors are large.
    crossed, own = (
        np.column_stack([one, *(one * part[:, None] for part in action.T[:8])]) for one in (past, observation)
    )
    gains = np.zeros((2, errors.shape[1]))
    for target, (error, size) in enumerate(zip(errors.T, sizes.T, strict=True)):
        for fold, (fitted, judged) in enumerate(((half, ~half), (~half, half))):
            # The past is measured from the present, so it would be credited with what the present's model missed.
            known, remembered = (_most_relevant(one, error, size, fitted) for one in (own, crossed))
            without, with_past = (
                np.square(error[judged] - _predicted(one[fitted], error[fitted], one[judged])).mean()
                for one in (known, np.column_stack([known, remembered]))
            )
            gains[fold, target] = min(without, np.square(error[judged]).mean()) - with_past
    return np.asarray(gains.min(0))  # both halves must agree


def _most_relevant(features: Array, error: Array, size: Array, fitted: Array) -> Array:
    """Returns the few features that best follow the error in the `fitted` steps, each times the error's size."""
    relevance = np.abs((error * size * fitted) @ features) / np.sqrt((size**2 * fitted) @ features**2 + 1e-9)
    return np.asarray(features[:, np.argsort(relevance)[-_CHOSEN_FEATURES:]] * size[:, None])


def _standardized(values: Array) -> Array:
    scores = (values - values.mean(0)) / (values.std(0) + 1e-12)
    return np.asarray(scores, np.float32)


def _present_features(inputs: Array, rng: np.random.Generator) -> Array:
    """Returns the inputs, a spline of each, and random ReLUs of a few at a time."""
    size = inputs.shape[1]
    weights = np.zeros((size, _RANDOM_FEATURES), np.float32)
    for count in (1, 2, 3):
        columns = np.arange((count - 1) * _RANDOM_FEATURES // 4, _RANDOM_FEATURES)
        weights[rng.integers(size, size=len(columns)), columns] = rng.normal(size=len(columns))
    mixed = inputs @ weights
    bends = mixed[rng.integers(len(inputs), size=_RANDOM_FEATURES), np.arange(_RANDOM_FEATURES)]
    knots = np.quantile(inputs, np.linspace(0, 1, 2 + min(24, _RANDOM_FEATURES // size))[1:-1], 0, method="lower")
    splines = np.maximum(inputs[:, None] - knots, 0).reshape(len(inputs), -1)
    return np.column_stack([np.ones_like(inputs[:, 0]), inputs, splines, np.maximum(mixed - bends, 0)])


def _past_features(observation: Array, action: Array, is_first: Array) -> Array:
    """Returns each step's first observation, and how far it is from the last one and from running means."""
    signals = np.column_stack([observation, np.roll(action, 1, 0) * ~is_first[:, None]])
    features = np.zeros((len(signals), len(KEPT_SHARES) + 3, signals.shape[1]), np.float32)
    shares = np.array([1, 0, *KEPT_SHARES, 0], np.float32)[:, None]
    means, count = features[0], 0
    for step, signal in enumerate(signals):
        if is_first[step]:
            means, count = np.tile(signal, (len(shares), 1)), 0
        count += 1
        features[step] = means
        features[step, 1:-1] -= signal
        shares[-1] = 1 - 1 / count
        means = shares * means + (1 - shares) * signal
    return features.reshape(len(signals), -1)


def _cross_fitted(features: Array, targets: Array, half: Array) -> Array:
    """Returns each half's predictions, by a ridge regression on the other half."""
    predictions = np.zeros_like(targets)
    for fitted, judged in ((half, ~half), (~half, half)):
        predictions[judged] = _predicted(features[fitted], targets[fitted], features[judged])
    return predictions


def _predicted(features: Array, targets: Array, new_features: Array) -> Array:
    """Returns a ridge regression's predictions, kept within the range of its targets."""
    products = (features.T @ features).astype(float)
    penalty = 1e-4 * np.trace(products) / len(products) + 1e-9
    weights = np.linalg.solve(products + penalty * np.eye(len(products)), features.T @ targets).astype(np.float32)
    return np.asarray((new_features @ weights).clip(targets.min(0), targets.max(0)))
