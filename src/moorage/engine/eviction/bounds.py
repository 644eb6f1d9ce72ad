"""Lower bounds on the cost of victims, by arithmetic alone. The victim search prunes with them.

`bound_rows` is for one pod on each node (a row of the node table), and `FitBounds` for a whole job.
"""

import math
from itertools import islice

import numpy as np

from moorage.engine.eviction.scenario import Scenario
from moorage.engine.state.fit import count_fits, shortfall
from moorage.engine.state.gpu_models import model_in
from moorage.engine.state.kernels import kernel, subroutine
from moorage.engine.state.node_table import Floats, Ints, Mask
from moorage.model.reasons import Rule


@subroutine
def _floor(gains: Floats, prices: Floats, step: float, count: int, need: Floats, used: Mask) -> float:
    """Return a lower bound on the total price of some of the first `count` items that free `need`.

    Solves a fractional knapsack for each resource. An item is a pod, or a gang that must go whole; `gains`
    is what it frees, and its price is a multiple of `step`. `used` is scratch space.
    """
    floor = math.inf
    for item in range(count):
        floor = min(floor, prices[item])
    for column in range(len(need)):
        lack, paid, largest, cheapest = need[column], 0.0, 0.0, math.inf
        if lack <= 0:
            continue
        for item in range(count):
            used[item] = gains[item, column] <= 0
            if not used[item]:
                largest, cheapest = max(largest, gains[item, column]), min(cheapest, prices[item])
        while lack > 0:
            best, most = -1, 0.0
            for item in range(count):
                gain = min(gains[item, column], need[column])
                if not used[item] and (best < 0 or gain * prices[best] > most * prices[item]):
                    best, most = item, gain
            if best < 0:
                return math.inf
            used[best] = True
            paid += prices[best] * min(1.0, lack / most)
            lack -= most
        items = np.ceil(need[column] / largest - 1e-6)
        floor = max(floor, np.ceil(paid / step - 1e-6) * step, cheapest * items)
    return floor


@kernel
def bound_rows(
    rows: Ints,
    needs: Floats,
    first: Ints,
    by_row: Ints,
    open_: Mask,
    asks: Floats,
    loss: Floats,
    loss_step: float,
    weight: Ints,
    started: Floats,
    rigid: Ints,
) -> Floats:
    """Return three floors for each node: on its victims' loss, their number, and minus their oldest start.

    Each floor holds for the sets that reach the floors before it. `needs` is what each node lacks, `open_`
    marks the usable candidates, and the rest is from `Candidates`. At least one pod goes, since a filter may
    be in the way where no resource is short.
    """
    floors = np.full((3, len(rows)), math.inf)
    width = 0
    for row in rows:
        width = max(width, first[row + 1] - first[row])
    order, gangs, used = np.zeros(width, np.int64), np.zeros(width, np.int64), np.zeros(width, np.bool_)
    losses, sizes, starts = np.zeros(width), np.zeros(width), np.zeros(width)
    gains = np.zeros((width, needs.shape[1]))
    for i in range(len(rows)):
        pods = _latest_first(by_row[first[rows[i]] : first[rows[i] + 1]], open_, started, order)
        count = 0
        for position in order[:pods]:
            item = 0 if rigid[position] else count
            while item < count and gangs[item] != rigid[position]:
                item += 1
            if item == count:
                losses[item], sizes[item], starts[item] = loss[position], weight[position], started[position]
                gangs[item] = rigid[position]
                count += 1
                for column in range(needs.shape[1]):
                    gains[item, column] = 0
            for column in range(needs.shape[1]):
                gains[item, column] += asks[position, column]
        if count:
            cost = _bound_row(gains, losses, loss_step, sizes, starts, count, needs[i], used)
            floors[0, i], floors[1, i], floors[2, i] = cost
    return floors


@subroutine
def _bound_row(
    gains: Floats,
    losses: Floats,
    step: float,
    sizes: Floats,
    starts: Floats,
    count: int,
    need: Floats,
    used: Mask,
) -> tuple[float, float, float]:
    """Return the floors of one node, whose items are sorted latest first. Overwrites `gains`."""
    least = _floor(gains, losses, step, count, need, used)
    if least == math.inf:
        return math.inf, math.inf, math.inf
    for item in range(count):
        if losses[item] > least:  # in no set that loses so little
            for column in range(len(need)):
                gains[item, column] = 0
    fewest = _floor(gains, sizes, 1.0, count, need, used)
    if fewest == math.inf:
        return least + step, 1.0, -starts[0]
    low, high = 1, count  # find the fewest newest items that give the same floors
    while low < high:
        middle = (low + high) // 2
        as_few = _floor(gains, sizes, 1.0, middle, need, used) <= fewest
        if as_few and _floor(gains, losses, step, middle, need, used) <= least:
            high = middle
        else:
            low = middle + 1
    return least, fewest, -starts[low - 1]


@subroutine
def _latest_first(positions: Ints, open_: Mask, started: Floats, order: Ints) -> int:
    """Sort the open positions into `order`, the latest started first, and return their count."""
    count = 0
    for position in positions:
        if open_[position]:
            place = count
            while place and started[order[place - 1]] < started[position]:
                order[place] = order[place - 1]
                place -= 1
            order[place] = position
            count += 1
    return count


_SHAPES_COUNTED = 8  # of the job's largest shapes; ignoring the others only loosens the bounds


class FitBounds:
    """Optimistic checks of where the job could fit if all `allowed` candidates were evicted."""

    def __init__(self, scenario: Scenario, allowed: Mask, within: Mask | None) -> None:
        self._scenario = scenario
        self.allowed = allowed
        asks = [scenario.asks[shape] * len(pods) for shape, pods in scenario.by_shape.items()]
        self._wanted: Floats = np.sum(asks, axis=0)
        cleared = scenario.terminating.free + scenario.candidates.room_by_row(allowed, self._wanted)
        self.rows: Mask = np.zeros(len(cleared), np.bool_)  # the nodes where one of the pods might fit
        self._copies: list[tuple[Floats, int]] = []  # by shape: how many fit each row, and how many must
        mixed = (Rule.OTHER_MODEL, Rule.MODEL_LIMIT) if _mixes_models(scenario) else ()
        # The job's own pods, once placed, may open nodes that affinity and spread rule out now.
        waived = (Rule.POD_AFFINITY, Rule.SPREAD, *mixed) if len(scenario.pods) > 1 else ()
        for shape, some in islice(scenario.by_shape.items(), _SHAPES_COUNTED):
            with scenario.placer.waiving(*waived):
                rows = scenario.open_rows(some[0], within) | scenario.open_rows(some[-1], within)
            self._copies.append((count_fits.run(scenario.asks[shape], cleared) * rows, len(some)))
            self.rows |= self._copies[-1][0] > 0
        if len(scenario.by_shape) > _SHAPES_COUNTED:
            self.rows[:] = True if within is None else within

    def rows_in(self, domain: Mask | None) -> Mask:
        return self.rows if domain is None else self.rows & domain

    def may_fit(self, domain: Mask | None = None) -> bool:
        rows = self.rows_in(domain)
        if any(fit[rows].sum() < count for fit, count in self._copies):
            return False
        if len(self._scenario.pods) == 1:
            return True
        candidates = self._scenario.candidates
        freed = candidates.room_in_all(self.allowed & rows[candidates.rows], self._wanted)
        return bool((self.need(domain) <= freed).all())

    def need(self, domain: Mask | None) -> Floats:
        """Return what the job would lack even if all free resources of the domain were on one node."""
        free = self._scenario.terminating.free[self.rows_in(domain)]
        return shortfall(self._wanted, np.maximum(free, 0).sum(axis=0))

    def bound(self, domain: Mask | None) -> tuple[float, float, float]:
        """Return floors on the loss of the domain's victims, their number, and minus their oldest start."""
        candidates, need = self._scenario.candidates, self.need(domain)
        positions = np.flatnonzero(self.allowed & self.rows_in(domain)[candidates.rows])
        least, fewest, step = 0.0, 0, candidates.loss_step
        for column in np.flatnonzero(need > 0).tolist():
            useful = positions[candidates.asks[positions, column] > 0]
            gains, losses = candidates.asks[useful, column], candidates.own_loss[useful]
            fewest = max(fewest, int(np.searchsorted(np.cumsum(np.sort(gains)[::-1]), need[column])) + 1)
            order = np.argsort(losses / gains)
            paid = np.interp(need[column], running_total(gains[order]), running_total(losses[order]))
            least = max(least, math.ceil(paid / step - 1e-6) * step)
        if not 0 < fewest <= len(positions):
            return least, fewest, -math.inf
        return least, fewest, -float(np.sort(candidates.started[positions])[-fewest])


def _mixes_models(scenario: Scenario) -> bool:
    """True if the pods are to use different GPU models, so that one pod's nodes say nothing of another's."""
    return scenario.placer.models.active and len({model_in(pod.demand) for pod in scenario.pods}) > 1


def running_total(amounts: Floats) -> Floats:
    """Return the sums of the first 0, 1, 2 and so on of the amounts."""
    return np.append(0.0, np.cumsum(amounts))
