"""For each row, the least that making room there could cost, by arithmetic alone."""

import math

import numpy as np

from moorage.engine.columns import Floats, Ints, Mask
from moorage.engine.kernels import kernel, subroutine


@subroutine
def _fewest(gains: Floats, weights: Ints, count: int, need: Floats, used: Mask) -> float:
    """A floor on the pods, of the first `count` items, that cover the need: a knapsack by column."""
    lightest = math.inf
    for item in range(count):
        lightest = min(lightest, float(weights[item]))
    fewest = lightest
    for column in range(len(need)):
        lack, pods, largest = need[column], 0.0, 0.0
        if lack <= 0:
            continue
        for item in range(count):
            used[item] = False
            largest = max(largest, gains[item, column])
        while lack > 0:
            best, rate = -1, 0.0
            for item in range(count):
                if not used[item] and gains[item, column] > rate * weights[item]:
                    best, rate = item, gains[item, column] / weights[item]
            if best < 0:
                return math.inf
            used[best] = True
            pods += min(float(weights[best]), lack / rate)
            lack -= gains[best, column]
        fewest = max(fewest, np.ceil(pods - 1e-6), lightest * np.ceil(need[column] / largest - 1e-6))
    return fewest


@kernel
def bound_rows(
    rows: Ints,
    needs: Floats,
    first: Ints,
    by_row: Ints,
    open_: Mask,
    asks: Floats,
    weight: Ints,
    started: Floats,
    rigid: Ints,
) -> tuple[Floats, Floats]:
    """For each of the rows: a floor on the victims, and a ceiling on the earliest start among so few.

    At least one pod goes. The pods of one rigid gang on a row are one item, as heavy as the whole gang.
    """
    fewest, latest = np.full(len(rows), math.inf), np.full(len(rows), -math.inf)
    width = 0
    for row in rows:
        width = max(width, first[row + 1] - first[row])
    order, weights, gangs = np.zeros(width, np.int64), np.zeros(width, np.int64), np.zeros(width, np.int64)
    gains, starts, used = np.zeros((width, needs.shape[1])), np.zeros(width), np.zeros(width, np.bool_)
    for i in range(len(rows)):
        pods = _latest_first(by_row[first[rows[i]] : first[rows[i] + 1]], open_, started, order)
        count = 0
        for position in order[:pods]:
            item = 0 if rigid[position] else count
            while item < count and gangs[item] != rigid[position]:
                item += 1
            if item == count:
                weights[item], gangs[item], starts[item] = (
                    weight[position],
                    rigid[position],
                    started[position],
                )
                count += 1
                for column in range(needs.shape[1]):
                    gains[item, column] = 0
            for column in range(needs.shape[1]):
                gains[item, column] += asks[position, column]
        fewest[i] = _fewest(gains, weights, count, needs[i], used)
        if fewest[i] < math.inf:
            low, high = 1, count
            while low < high:
                middle = (low + high) // 2
                if _fewest(gains, weights, middle, needs[i], used) <= fewest[i]:
                    high = middle
                else:
                    low = middle + 1
            latest[i] = starts[low - 1]
    return fewest, latest


@subroutine
def _latest_first(positions: Ints, open_: Mask, started: Floats, order: Ints) -> int:
    """Sorts the open ones into `order`, and says how many they are."""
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
