"""A robust regression of many series at once, each with a level that wanders and a season of its own.

The level is taken out of the target and of each column alike by exponential smoothing, which is generalised least
squares for a random walk plus noise. A coefficient is a pooled one plus a series' own deviation. The variances of
both are estimated for each group of columns from the data (MacKay, 1992), and groups without evidence are dropped.
"""

from typing import NamedTuple, Self

import scipy
import torch
from torch import Tensor

SMOOTHINGS = (0.02, 0.06, 0.15, 0.35, 0.65, 0.95)
_FEWEST_VALUES = 6  # of a series, to tell its noise by
_TAILS = 5.0  # the degrees of freedom of the errors' t distribution


class Sample(NamedTuple):
    """Series side by side, padded with NaN.

    Attributes:
        y: `(series, time)`, on the scale on which effects add up.
        sparse: `(series, 1)`: whether a series has so many zeros that its large values are no outliers.
        period: The steps of the season that each series has of its own.
        slots: `(series, time)`: numbers from 0 that are equal for equal times.
    """

    y: Tensor
    sparse: Tensor
    period: int
    slots: Tensor


def smoothed_before(x: Tensor, smoothing: float) -> Tensor:
    """The exponentially weighted sum of the steps before each one, along the last axis."""
    keep, size = 1 - smoothing, 256 if smoothing < 0.7 else 96  # the powers of `keep` stay within float64 so far
    powers, blocks = keep ** torch.arange(size, dtype=torch.float64), [torch.zeros_like(x[..., :1])]
    for block in x.split(size, dim=-1):
        own = powers[: block.shape[-1]]
        blocks.append((block / own).cumsum(dim=-1).add_(keep * blocks[-1][..., -1:]).mul_(own))
    return torch.cat(blocks, dim=-1)[..., :-1]


def innovations(x: Tensor, sample: Sample, smoothing: float) -> tuple[Tensor, Tensor]:
    """`(series, columns, time)` less its level and its season, with 0 where it does not count, and where it does."""
    seen = (~sample.y.isnan()).double()[:, None]
    x = (x - x[..., :1].nan_to_num()).nan_to_num_().mul_(seen)
    weight = smoothed_before(seen, smoothing)
    counts = seen * (weight > 1e-9)
    x = (x - smoothed_before(x, smoothing).div_(weight.clamp(min=1e-9))).mul_(counts)
    period, time = sample.period, x.shape[2]
    phases = [torch.nn.functional.pad(each, (0, -time % period)).unflatten(2, (-1, period)) for each in (x, counts)]
    means = phases[0].sum(dim=2, keepdim=True) / phases[1].sum(dim=2, keepdim=True).clamp(min=1)
    rest = (phases[0] - means * phases[1]).flatten(2)[..., :time]
    # Of a regressor that the season all but explains, only rounding and the start of the smoothing are left.
    rest[:, 1:] *= rest[:, 1:].square().sum(dim=2, keepdim=True) > 0.01 * x[:, 1:].square().sum(dim=2, keepdim=True)
    return rest, counts[:, 0]


def noise_of(residuals: Tensor, counts: Tensor, sparse: Tensor) -> Tensor:
    """`(series, 1)` standard deviations that outliers do not raise."""
    sizes, count = residuals.abs(), counts.sum(dim=1, keepdim=True).clamp(min=1)
    mean = sizes.sum(dim=1, keepdim=True) / count
    for _ in range(3):
        mean = sizes.minimum(4 * mean).sum(dim=1, keepdim=True) / count
    return torch.where(sparse, (sizes.square().sum(dim=1, keepdim=True) / count).sqrt(), 1.25 * mean)


class Priors(NamedTuple):
    """For each column, the variance of its pooled coefficient, and that of a series' deviation in its own noise."""

    pooled: Tensor
    own: Tensor


class Regression:
    """The fit of `(series, columns, time)` regressors.

    Attributes:
        pooled, own: The `(columns,)` coefficients, and each series' `(series, columns)` deviations from them.
        variances: `(columns,)`: the uncertainty of a series' coefficient.
        noise: `(series, 1)`: the standard deviation of the residuals.
    """

    def __init__(self, sample: Sample, x: Tensor, smoothing: float, relative: bool) -> None:
        """`relative` is whether effects are shares of the level, so that they are alike whatever a series' noise."""
        self.sample, self.raw, self.smoothing, self.relative = sample, x, smoothing, relative
        both, self.counts = innovations(torch.cat([sample.y[:, None], x], dim=1), sample, smoothing)
        self.y, self.x = both[:, 0], both[:, 1:]
        self.pooled, self.own = x.new_zeros(x.shape[1]), x.new_zeros(x.shape[:2])
        self._floor = 1e-4 * noise_of(self.y, self.counts, torch.tensor(True)) + 1e-100
        self._largest = (100 * (sample.y - sample.y.nanmean(dim=1, keepdim=True)).nan_to_num().abs().max().item()) ** 2
        self._used, self._rounds, self._rates = 0.0, 0, torch.ones_like(self.y)

    def effect(self, x: Tensor) -> Tensor:
        """The `(series, time)` sum of the effects of these regressors."""
        return ((self.pooled + self.own)[:, None] @ x)[:, 0]

    @property
    def residuals(self) -> Tensor:
        return self.y - self.effect(self.x)

    def fit(self, groups: Tensor, cautions: Tensor, rounds: int = 4) -> None:
        """Estimate everything.

        Args:
            groups: For each column, the number of the group whose variances it shares.
            cautions: For each group, how many standard deviations of evidence it needs.
        """
        self._weigh()
        start = (10 * self.y.std(dim=1).max()).square().expand(len(groups))
        own = torch.full_like(start, (0.05 if self.relative else 1.0) * (len(self.y) > 1))
        self.priors = Priors(start, own)
        for round in range(rounds):
            for _ in range(3):
                evidence = self._learn_priors(groups)
            if round < rounds - 1:
                self._weigh()
        sizes = torch.bincount(groups).double()
        tails = 2 * scipy.special.ndtr(-cautions.double().numpy())
        chance = torch.from_numpy(scipy.special.chdtri(sizes.numpy(), tails)) / sizes
        needs = torch.stack([chance, 1.3 + 3 * (2 / sizes / len(self.y)).sqrt()])
        needs = needs * (torch.bincount(groups, self._persistence()) / sizes)
        while (failing := (evidence > 0) & (evidence < needs)).any():
            # Columns that say the same share their evidence, so of those that explain much only the weakest goes now.
            explained = self.pooled.square() * self._grams.diagonal(0, 1, 2).sum(dim=0) * self._independence
            sharing = failing[0] & (torch.bincount(groups, explained) / sizes > needs[0])
            if sharing.any():
                sharing[torch.where(sharing, evidence[0], torch.inf).argmin()] = False
                failing[0] &= ~sharing
            self.priors = Priors(*(torch.stack(self.priors) * ~failing[:, groups]))
            evidence = self._learn_priors(groups)
        self._solve()
        for _ in range(2 if self.relative and self.sample.sparse.any() else 0):  # Newton's steps for what is left
            self._weigh()
            self._solve()

    def follow(self, other: "Regression") -> Self:
        """Estimate only the deviations of these series from the pooled coefficients of others."""
        self.pooled, self.priors = other.pooled, other.priors
        for _ in range(3):
            self._weigh()
            self._solve(pool=False)
        return self

    def best_smoothing(self) -> float:
        """The smoothing that leaves the least noise, given the coefficients."""
        rest = (self.sample.y - self.effect(self.raw))[:, None]

        def noise(smoothing: float) -> float:
            residuals, counts = innovations(rest, self.sample, smoothing)
            return self._log_noise(noise_of(residuals[:, 0], counts, self.sample.sparse))

        return min(SMOOTHINGS, key=noise)

    def log_noise(self) -> float:
        """The negative log-likelihood, but for a constant."""
        residuals = self.residuals
        noise = noise_of(residuals, self.counts, self.sample.sparse).maximum(self._floor)
        tails = ((residuals / noise).square() / _TAILS).log1p().clamp(max=3).sum() * (_TAILS + 1) / 2
        return self._log_noise(noise) + tails.item()

    def _log_noise(self, noise: Tensor) -> float:
        return (noise.maximum(self._floor).log() * self.counts).sum().item()

    def _persistence(self) -> Tensor:
        """For each column, by how much residuals that persist overstate its evidence: a variance by blocks of time."""
        scores = self.x * (self.weights * self.residuals)[:, None]
        size = max(1, min(round(1 / self.smoothing), scores.shape[2] // 20))
        blocks = scores[..., : scores.shape[2] // size * size].unflatten(2, (-1, size)).sum(dim=3)
        return (blocks.square().sum(dim=(0, 2)) / scores.square().sum(dim=(0, 2)).clamp(min=1e-200)).clamp(min=1)

    def _linearise(self) -> None:
        """A sparse series has no logarithm. As in Poisson regression, a step of Newton's method stands in for it.

        The step is taken from the pooled effects, since a series' own would run away among its zeros.
        """
        sample, effect = self.sample, self.pooled @ self.raw
        effect = (effect - effect.mean(dim=1, keepdim=True)).clamp(-2, 2)
        self._rates = effect.exp() / effect.exp().mean(dim=1, keepdim=True)
        working = torch.where(sample.sparse, effect + sample.y / self._rates, sample.y)
        self.y = innovations(working[:, None], sample, self.smoothing)[0][:, 0]

    def _weigh(self) -> None:
        """Weigh each step by its residual: first as Huber does, which finds large effects, then by Student's t."""
        if self.relative and self._rounds and self.sample.sparse.any():
            self._linearise()
        residuals, count, period = self.residuals, self.counts.sum(dim=1, keepdim=True), self.sample.period
        free = (1 - (self._used + period) / count.clamp(min=1)).clamp(min=0.1)
        self.noise = (noise_of(residuals, self.counts, self.sample.sparse) / free.sqrt()).maximum(self._floor)
        errors = residuals / self.noise
        weights = (2 / errors.abs()).clamp(max=1) if self._rounds < 2 else 1.1 / (1 + errors.square() / (3 * _TAILS))
        usable = (count >= _FEWEST_VALUES + period) & (self.noise > 1e-90) & (self._floor > 1e-90)  # not if constant
        self.weights = (
            torch.where(self.sample.sparse, self._rates, weights) * self.counts * usable / self.noise.square()
        )
        weighted = self.x * self.weights[:, None]
        self._grams, self._moments = weighted @ self.x.mT, (weighted @ self.y[..., None])
        # Series that move together are less evidence than their number: the variance of their sum tells by how much.
        clipped, slots = errors.clamp(-3, 3).flatten(), self.sample.slots.flatten()
        together = torch.bincount(slots, clipped).square().sum() / clipped.square().sum().clamp(min=1e-9)
        self._independence, self._rounds = 1 / max(1.0, together.item()), self._rounds + 1

    def _solve(self, pool: bool = True) -> tuple[Tensor, Tensor]:
        """Set the coefficients. Returns how many of the pooled ones, and of the deviations, the data determines."""
        grams, moments, eye = self._grams, self._moments, torch.eye(len(self.pooled), dtype=torch.float64)
        own = (self.priors.own.sqrt() * (1 if self.relative else self.noise)).expand_as(self.own)[..., None]
        within = torch.zeros_like(eye)
        if deviates := bool(self.priors.own.any()):
            within = own * torch.linalg.inv(eye + own * grams * own.mT) * own.mT
            explained = grams @ within
            grams, moments = grams - explained @ grams, moments - explained @ moments
        pooled = self.priors.pooled.sqrt()[:, None]
        shrunk = torch.linalg.inv(eye + pooled * grams.sum(dim=0) * self._independence * pooled.T)
        covariance = pooled * shrunk * pooled.T
        if pool:
            self.pooled = (covariance @ moments.sum(dim=0))[:, 0] * self._independence
        self.own = (within @ (self._moments - self._grams @ self.pooled[:, None]))[..., 0]
        self._doubts = covariance.diagonal().clamp(min=1e-300)
        self.variances = self._doubts + (within.diagonal(0, 1, 2).median(dim=0).values if deviates else 0)
        determined = (grams.diagonal(0, 1, 2) * own[..., 0].square()).sum(dim=0) * (1 - 1 / len(grams))
        return 1 - shrunk.diagonal(), determined

    def _learn_priors(self, groups: Tensor) -> Tensor:
        """One update of the variances. Returns `(2, groups)`: the signal plus noise over the noise, or 0 if dropped."""
        determined = torch.stack([torch.bincount(groups, each) for each in self._solve()]).clamp(min=1e-12)
        own = (self.own if self.relative else self.own / self.noise).square().sum(dim=0)
        squares = torch.stack([torch.bincount(groups, each) for each in (self.pooled.square(), own)])
        before = torch.stack([torch.bincount(groups, each) for each in self.priors]) / (sizes := torch.bincount(groups))
        pooled, own = (squares / determined)[:, groups]
        self.priors = Priors(pooled.clamp(max=self._largest), own.clamp(max=10 if self.relative else 1e6))
        self._used = determined.sum().item() / len(self.y)
        informed = (self._grams.diagonal(0, 1, 2) > 0).sum(dim=0).double()
        able = torch.stack([sizes.double(), torch.bincount(groups, (informed - 1).clamp(min=1))])
        noise = (1 - determined / able).clamp(min=1e-9)
        evidence = squares / determined / before / noise
        # That measure falls short if some columns of a group are never determined, and Wald's does not.
        evidence[0] = evidence[0].maximum(torch.bincount(groups, self.pooled.square() / self._doubts) / sizes)
        return torch.where(before > 0, evidence.clamp(min=1e-9), 0)
