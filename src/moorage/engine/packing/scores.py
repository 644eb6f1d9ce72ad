"""The kernels that score rows for a pod. They share a file because Numba's cache watches only one.

A row's key orders it among all others: by the policy's cost, then by how full it is. Names break what ties.
"""

import math
from typing import NamedTuple

from moorage.engine.columns import CPU_COLUMN, LOG_SIZE, MEMORY_COLUMN, Ints, Mask
from moorage.engine.kernels import lean_kernel, lean_subroutine, pinned_kernel
from moorage.engine.packing.waste import Floats

DEFAULT, BEST_FIT, FGD, SPREAD = range(4)
CARD = 1000  # scores count thousandths; only the test for room is exact
NO_ROOM = 2**63 - 1
BLOCK = 64  # rows that have one winner between them
MEMO_SIZE = 1024
FRESH_SCORED = 16  # of the fresh cards that one pod opens
_MOST_CARDS = 4096

KEYS, FIRSTS, WINNERS = range(3)  # of a shape's table: by row, by row and by block
# The columns of `Rows.notes`, the rows of `Outlook.wants[kind]`, and those of `Outlook.remainders[kind]`.
NOTED_AT, DIGEST, PRICED, POTENTIAL, REACH = range(5)
_CPU, _MEMORY, _SIZE, _BIT, _WEIGHT, _DEMAND = range(6)
_WASTE, _COST = range(2)


class Rows(NamedTuple):
    free: Ints
    capacity: Ints
    version: Ints
    log: Ints
    rank: Ints
    kind: Ints
    opened: Ints
    left: Ints
    kinds: Ints  # for each kind of card, its column and the units in a thousandth of it
    notes: Ints  # what holds for a row whatever the pod
    parts: Ints  # scratch: one row's remainders
    memo: Ints  # scratch: by digest, a row that has been scored


class Outlook(NamedTuple):
    """What the policy expects of the pods to come."""

    policy: int
    wants: Ints
    weight: float
    remainders: Floats
    cpu_per_gpu: float
    memory_per_gpu: float
    scarcity: float  # 1 in a large cluster; more where each whole node is a large part of it


@pinned_kernel
def choose(
    rows: Rows, outlook: Outlook, ask: Ints, allowed: Mask, table: Ints, since: int, clock: int
) -> int:
    """Brings one shape's `table` from clock `since` up to date, and returns the best row or -1.

    `ask` is a row of the columns, then the number of shared cards, then the units needed on each kind.
    A sweep of all rows scores those in the same state, which have the same digest, only once.
    """
    keys, firsts, winners = table[KEYS], table[FIRSTS], table[WINNERS, : (len(allowed) + BLOCK - 1) // BLOCK]
    notes, memo, rank = rows.notes, rows.memo, rows.rank
    sweep = since < 0 or clock - since > min(LOG_SIZE, len(keys))
    for slot in range(MEMO_SIZE if sweep else 0):
        memo[slot] = -1
    for step in range(len(keys) if sweep else clock - since):
        row = step if sweep else rows.log[(since + step) % LOG_SIZE]
        if rows.version[row] <= since if sweep else rows.version[row] != since + step + 1:
            continue  # it has not changed, or changes again later
        before, keys[row] = keys[row], NO_ROOM
        if allowed[row] and _fits(rows, ask, row):
            _note(rows, row)
            slot = notes[row, DIGEST] % MEMO_SIZE
            twin = memo[slot] if sweep else -1
            if (
                twin >= 0
                and notes[twin, DIGEST] == notes[row, DIGEST]
                and _takes(rows, ask, row, firsts[twin])
            ):
                keys[row], firsts[row] = keys[twin], firsts[twin]
            else:
                keys[row], firsts[row] = _score(rows, outlook, ask, row)
                memo[slot] = row
        if not sweep:
            block = row // BLOCK
            if winners[block] == row and keys[row] > before:
                winners[block] = _block_winner(keys, rank, block)
            elif _beats(keys, rank, row, winners[block]):
                winners[block] = row
    for block in range(len(winners) if sweep else 0):
        winners[block] = _block_winner(keys, rank, block)
    best = winners[0]
    for row in winners:
        if _beats(keys, rank, row, best):
            best = row
    return int(best) if keys[best] != NO_ROOM else -1


@lean_kernel
def choose_within(table: Ints, rank: Ints, within: Mask) -> int:
    keys, best = table[KEYS], -1
    for block in range((len(keys) + BLOCK - 1) // BLOCK):
        winner = table[WINNERS, block]
        if keys[winner] == NO_ROOM or (best >= 0 and not _beats(keys, rank, winner, best)):
            continue
        for row in range(block * BLOCK, min((block + 1) * BLOCK, len(keys))):
            if within[row] and keys[row] != NO_ROOM and (best < 0 or _beats(keys, rank, row, best)):
                best = row
    return best


@lean_subroutine
def _beats(keys: Ints, rank: Ints, row: int, other: int) -> bool:
    return bool(keys[row] < keys[other] or (keys[row] == keys[other] and rank[row] < rank[other]))


@lean_subroutine
def _block_winner(keys: Ints, rank: Ints, block: int) -> int:
    best = block * BLOCK
    for row in range(best + 1, min(best + BLOCK, len(keys))):
        if _beats(keys, rank, row, best):
            best = row
    return best


@lean_subroutine
def _fits(rows: Rows, ask: Ints, row: int) -> bool:
    width = rows.free.shape[1]
    for column in range(width):
        if rows.free[row, column] < ask[column]:
            return False
    if ask[width] == 0:
        return True
    column = rows.kinds[rows.kind[row], 0]
    in_use = max(ask[width] - (rows.free[row, column] - ask[column]), 0)  # the fewest that cannot be fresh
    return _takes(rows, ask, row, rows.opened[row] - in_use)


@lean_subroutine
def _takes(rows: Rows, ask: Ints, row: int, first: int) -> bool:
    """Whether a sharer can take neighbours in the row's `left` from `first` on, and then fresh cards."""
    width, kind, count = rows.free.shape[1], rows.kind[row], rows.opened[row]
    devices, need, column = ask[width], ask[width + 1 + kind], rows.kinds[kind, 0]
    if devices == 0:
        return first == 0
    enough = first + devices - count <= rows.free[row, column] - ask[column]
    return bool(
        need > 0 and enough and 0 <= first <= count and (first == count or rows.left[row, first] >= need)
    )


@lean_subroutine
def _note(rows: Rows, row: int) -> None:
    notes = rows.notes
    if notes[row, NOTED_AT] == rows.version[row]:
        return
    kind = rows.kind[row]
    digest = _stir(kind + 1, notes[row, REACH])
    for column in (CPU_COLUMN, MEMORY_COLUMN, int(rows.kinds[kind, 0])):
        digest = _stir(_stir(digest, rows.free[row, column]), rows.capacity[row, column])
    for slot in range(rows.opened[row]):
        digest = _stir(digest, rows.left[row, slot])
    notes[row, NOTED_AT], notes[row, DIGEST], notes[row, PRICED] = rows.version[row], digest, 0


@lean_subroutine
def _stir(digest: int, value: int) -> int:
    """Stays below 2**63 throughout."""
    return (digest * 4_194_301 + value % 1_099_511_627_689) % 1_099_511_627_689


@lean_subroutine
def _score(rows: Rows, outlook: Outlook, ask: Ints, row: int) -> tuple[int, int]:
    """The row's key, and the first card to take there."""
    kind, gpus = rows.kind[row], 0
    for slot in range(rows.opened[row]):
        rows.parts[slot] = rows.left[row, slot] // rows.kinds[kind, 1]
        gpus += rows.parts[slot]
    whole = min(rows.free[row, rows.kinds[kind, 0]], _MOST_CARDS)
    cost, first = _cheapest(rows, outlook, ask, row, whole)
    if outlook.policy == FGD:
        # As published: a score out of 100, so that small differences tie.
        cost = -math.floor(100 / (1 + math.exp(min(cost / 1e6, 50.0))))
    slack = 0.0
    for column in (CPU_COLUMN, MEMORY_COLUMN):
        slack += rows.free[row, column] / max(rows.capacity[row, column], 1)
    emptiness = min(whole * CARD + gpus, 2**16 - 1) * 2**16 + int(slack * 32767)
    return max(min(cost, 2**30), -(2**30)) * 2**32 + emptiness, first


@lean_subroutine
def _cheapest(rows: Rows, outlook: Outlook, ask: Ints, row: int, whole: int) -> tuple[int, int]:
    """The least cost, in millionths of a GPU, and the first card that it takes."""
    width, kind, count, parts = rows.free.shape[1], rows.kind[row], rows.opened[row], rows.parts
    cpu, memory = rows.free[row, CPU_COLUMN], rows.free[row, MEMORY_COLUMN]
    if not rows.notes[row, PRICED]:
        by_change = outlook.policy in (DEFAULT, FGD)  # the others judge only what is left
        before = _potential(rows, outlook, row, cpu, memory, whole, count) if by_change else 0
        rows.notes[row, POTENTIAL], rows.notes[row, PRICED] = before, 1
    cpu, memory, whole = cpu - ask[CPU_COLUMN], memory - ask[MEMORY_COLUMN], whole - ask[rows.kinds[kind, 0]]
    devices, size = ask[width], -(-ask[width + 1 + kind] // rows.kinds[kind, 1])
    least, chosen = NO_ROOM, 0
    for first in range(count + 1 if devices else 1):
        same = devices == 1 and 0 < first < count and rows.left[row, first] == rows.left[row, first - 1]
        if same or not _takes(rows, ask, row, first):
            continue
        fresh, end = max(first + devices - count, 0), int(min(first + devices, count + FRESH_SCORED))
        for slot in range(first, end):
            parts[slot] = (parts[slot] if slot < count else CARD) - size
        after = _potential(rows, outlook, row, cpu, memory, max(whole - fresh, 0), max(end, count))
        for slot in range(first, end):
            parts[slot] += size
        cost = (after - rows.notes[row, POTENTIAL] + 500) // 1000
        if cost < least or outlook.policy == SPREAD:
            least, chosen = cost, first
    return least, chosen


@lean_subroutine
def _potential(rows: Rows, outlook: Outlook, row: int, cpu: int, memory: int, whole: int, count: int) -> int:
    """How bad it would be, in billionths of a GPU, for the row to have this free, with `rows.parts`."""
    kind, parts = rows.kind[row], rows.parts
    cards = rows.capacity[row, rows.kinds[kind, 0]]
    free, largest = whole * CARD, whole * CARD
    waste = cost = 0.0
    for slot in range(count):
        if parts[slot] > 0:
            free += parts[slot]
            largest = max(largest, parts[slot])
            waste += outlook.remainders[kind, _WASTE, parts[slot] // 10]
            cost += outlook.remainders[kind, _COST, parts[slot] // 10]
    gpus = free / CARD
    if outlook.policy == BEST_FIT:
        cost = gpus + cpu / 16_000
    elif outlook.policy == SPREAD:
        cost = -gpus / max(cards, 1) - cpu / max(rows.capacity[row, CPU_COLUMN], 1) - (cards == 0)
    elif outlook.policy == FGD:
        cost = _fragmented(outlook, kind, rows.notes[row, REACH], cpu, largest, parts, count, free)
    elif cards > 0:
        cost += _stranded(outlook, kind, rows.notes[row, REACH], cpu, memory, largest, gpus, waste)
        cost -= outlook.scarcity * _wholeness(cpu, whole, cards)
    return int(max(min(cost, 1e6), -1e6) * 1e9)


@lean_subroutine
def _fragmented(
    outlook: Outlook, kind: int, reach: int, cpu: int, largest: int, parts: Ints, count: int, free: int
) -> float:
    """FGD's measure: the free GPU that the next pod could not use here, on average."""
    wants, usable = outlook.wants, 0
    for want in range(wants.shape[2]):
        size = wants[kind, _SIZE, want]
        if size <= largest and wants[kind, _CPU, want] <= cpu and wants[kind, _BIT, want] & reach:
            too_small = 0
            for slot in range(count):
                too_small += parts[slot] if parts[slot] < size else 0
            usable += wants[kind, _WEIGHT, want] * (free - too_small)
    return (free - usable / outlook.weight) / CARD


@lean_subroutine
def _stranded(
    outlook: Outlook, kind: int, reach: int, cpu: int, memory: int, largest: int, gpus: float, waste: float
) -> float:
    """The free GPU that is likely to stay idle for want of CPU or memory, or of pods that fit.

    Against it counts the worth of that GPU to the pods that may use few other nodes.
    """
    wants, fitting, demand = outlook.wants, 0, 0
    for want in range(wants.shape[2]):
        reaches = (wants[kind, _BIT, want] & reach) != 0
        demand += wants[kind, _DEMAND, want] * reaches
        fitting += wants[kind, _WEIGHT, want] * (
            reaches
            & (wants[kind, _SIZE, want] <= largest)
            & (wants[kind, _CPU, want] <= cpu)
            & (wants[kind, _MEMORY, want] <= memory)
        )
    usable = max(gpus - waste, 0.0)
    fed_by_cpu, fed_by_memory = cpu / outlook.cpu_per_gpu, memory / outlook.memory_per_gpu
    return (
        0.1 * gpus * (1 - fitting / outlook.weight)
        - gpus * demand / 1e6
        + 0.4 * max(usable - 1.33 * fed_by_cpu, 0.0)
        + 0.2 * max(usable - 1.33 * fed_by_memory, 0.0)
        + 0.025 * usable * usable / (fed_by_cpu + 1.5)
    )


@lean_subroutine
def _wholeness(cpu: int, whole: int, cards: int) -> float:
    """The worth of cards that are free together, and of a node whose cards all are: most for the largest."""
    size, cores = min(whole, 16) / 8, min(cpu / 1000, 512.0)
    worth = 0.004 * size * size + 1e-6 * cores
    return worth + 0.006 + 0.0003 * size * size * cores if whole == cards else worth
