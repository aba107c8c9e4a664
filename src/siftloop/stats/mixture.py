"""A weighted set of Gaussians over the same variables, updated one observation at a time."""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_BATCH = 16


def chance(mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
    """The chance of a success at a normally distributed logit, and that chance's slope in the mean."""
    flattening = (1 + math.pi / 8 * variance) ** -0.5
    p = 0.5 + 0.499999 * np.tanh(0.5 * flattening * mean)
    return p, p * (1 - p) * flattening


class Mixture:
    """Each component is one hypothesis, and gains weight by predicting the observations well.

    Every observation concerns a sum of a few variables, `loadings @ x[slots]`.
    """

    def __init__(self, prior: Floats, size: int) -> None:
        self.mean = np.zeros((len(prior), size))
        self._log_weights = np.log(prior)
        # The covariance is `_base - _updates.T @ _updates`: applying updates in batches is far quicker.
        self._base = np.zeros((len(prior), size, size))
        self._updates = np.zeros((len(prior), _BATCH, size))
        self._waiting = 0

    @property
    def weights(self) -> Floats:
        weights: Floats = np.exp(self._log_weights - self._log_weights.max())
        weights /= weights.sum()
        return weights

    def reset(self, slot: int, mean: Floats | float, variance: Floats | float) -> None:
        """Forget a variable, and start a new, independent one in its place."""
        self._base[:, slot] = self._base[:, :, slot] = self._updates[:, :, slot] = 0
        self.mean[:, slot], self._base[:, slot, slot] = mean, variance

    def derive(self, slot: int, sources: list[int], loadings: Floats, variance: Floats) -> None:
        """Start a new variable as a sum of others plus noise, with one row of loadings per component."""
        self.mean[:, slot] = (loadings * self.mean[:, sources]).sum(axis=1)
        self._updates[:, :, slot] = (self._updates[:, :, sources] @ loadings[:, :, None])[:, :, 0]
        row = (loadings[:, None] @ self._base[:, sources])[:, 0]
        row[:, slot] = variance + (loadings * row[:, sources]).sum(axis=1)
        self._base[:, slot] = self._base[:, :, slot] = row

    def project(self, slots: list[int], loadings: Floats) -> tuple[Floats, Floats, Floats]:
        """By component: the sum's mean, its variance, and its covariance with every variable."""
        shared = loadings @ self._base.take(slots, axis=1)
        shared -= ((self._updates.take(slots, axis=2) @ loadings)[:, None] @ self._updates)[:, 0]
        return self.mean.take(slots, axis=1) @ loadings, shared.take(slots, axis=1) @ loadings, shared

    def see_outcome(self, slots: list[int], loadings: Floats, outcome: float, worth: float = 1.0) -> None:
        """The sum is the logit of a success. `worth` is the share of a fresh observation that this is."""
        mean, variance, shared = self.project(slots, loadings)
        p, slope = chance(mean, variance)
        explained = slope * slope * variance
        spread = explained + (p * (1 - p) - explained) / worth
        self._log_weights += worth * (outcome * np.log(p) + (1 - outcome) * np.log(1 - p))
        self._update(shared * slope[:, None], outcome - p, spread)

    def see_value(self, slots: list[int], loadings: Floats, value: float, noise: float) -> None:
        """The sum was measured with normal noise of this variance."""
        mean, variance, shared = self.project(slots, loadings)
        surprise, spread = value - mean, variance + noise
        # Weighed as by a Student's t, so that one wild score cannot settle which hypothesis is true.
        self._log_weights -= 0.5 * np.log(spread) + 2.5 * np.log1p(surprise**2 / spread / 4)
        self._update(shared, surprise, spread)

    def variances(self) -> Floats:
        """By component, the variance of every variable."""
        pending: Floats = np.einsum("hki,hki->hi", self._updates, self._updates)
        return self._base.diagonal(axis1=1, axis2=2) - pending

    def moments(self, size: int) -> tuple[Floats, Floats]:
        """The mean and covariance of the first `size` variables, over all components."""
        weights = self.weights
        mean = weights @ self.mean[:, :size]
        root = np.sqrt(weights)[:, None]
        apart = root * (self.mean[:, :size] - mean)
        updates = (root[:, None] * self._updates[:, : self._waiting, :size]).reshape(-1, size)
        base = (weights @ self._base[:, :size].reshape(len(weights), -1)).reshape(size, -1)[:, :size]
        return mean, base - updates.T @ updates + apart.T @ apart

    def _update(self, shared: Floats, surprise: Floats, spread: Floats) -> None:
        self.mean += shared * (surprise / spread)[:, None]
        self._updates[:, self._waiting] = shared / np.sqrt(spread)[:, None]
        self._waiting += 1
        if self._waiting == _BATCH:
            self._base -= self._updates.transpose(0, 2, 1).copy() @ self._updates
            self._updates[:] = self._waiting = 0
