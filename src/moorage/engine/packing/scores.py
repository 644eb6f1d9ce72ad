"""The kernels that score nodes for a pod. They share a file because Numba's cache watches only one.

A row's key ranks it, lowest first: by the policy's cost, then fullest first. Node names break ties. Except
under best fit, requesting more CPU or memory never lowers a key; the packer's lower bounds rely on that.

Under the default policy, a pod's cost on a node is the change in this sum, in GPUs:

    Term                                                    Weight            Purpose
    A shared card's likely waste (see `waste`)              1                 Leave gaps that shares can fill
    Each shared card                                        0.01 x scarcity   Keep cards whole
    Free GPU x the part of the mix that does not fit        0.1               Leave room that pods can use
    Free GPU beyond 1.33 x what the free CPU can feed       0.4               Do not strand GPUs
    The same for memory                                     0.2
    Free GPU squared / (1.5 + what the free CPU can feed)   0.025             Send heavy CPU use to spare CPU
    Free GPU that a class of constrained pods depends on    down to -0.05     Spare rare models
    (Whole cards / 8) squared                               -0.004 x scarcity Keep free cards together
    If all are whole, 0.006 + 0.0003 x cores x that square  -1 x scarcity     Use the largest nodes last

CPU and memory "feed" GPUs at the mean ratio of the GPU pods present. Scarcity is 1 + 200 / the number of GPU
nodes, so a small cluster guards its whole nodes more. `_unasked_devices` adds a cost for other devices.
"""

import math
from typing import NamedTuple

from moorage.engine.state.kernels import lean_kernel, lean_subroutine, pinned_kernel
from moorage.engine.state.node_table import CPU_COLUMN, LOG_SIZE, MEMORY_COLUMN, Floats, Ints, Mask

DEFAULT, BEST_FIT, FGD, SPREAD = range(4)
CARD = 1000  # scores count thousandths; only the test for room is exact
NO_ROOM = 2**63 - 1
BLOCK = 64  # rows in a block; each block caches its best row
MEMO_SIZE = 1024
FRESH_SCORED = 16  # at most this many of the unused cards that one pod opens are scored
CACHE_COLUMNS = 7
_MOST_CARDS = 4096
# In millionths of a GPU, the cost of taking a node for devices that the pod does not ask for.
_UNKNOWN_DEVICE, _UNUSED_GPUS, _UNUSED_ACCELERATOR = 1, 2, 1000

KEYS, FIRST_CARDS, WINNERS, WINNING_KEYS = range(4)  # rows of a shape's table: two by node, two by block
# Columns of `NodeArrays.row_cache`; rows of `ScoreTables.classes[kind]` and of `.remainders[kind]`.
CACHED_AT, ALLOWED_BITS, _DIGEST, _BASE_COST, _EMPTINESS, _IN_DEMAND, _CARDS = range(CACHE_COLUMNS)
_CPU, _MEMORY, _SIZE, _BIT, _WEIGHT, _DEMAND = range(6)
_WASTE, _COST = range(2)


class NodeArrays(NamedTuple):
    free: Ints
    capacity: Ints
    version: Ints
    log: Ints
    rank: Ints
    kind: Ints
    opened: Ints
    left: Ints
    kinds: Ints  # for each kind of card: its resource column, and the units in a thousandth of a card
    devices: Ints  # for each other extended resource: its column, and 1 if it is a known accelerator
    row_cache: Ints  # cached values of each row that do not depend on the pod
    thousandths: Ints  # `left` in thousandths of a card, cached with `row_cache`
    parts: Ints  # scratch: one row's remainders
    memo: Ints  # scratch: by digest, a row that has been scored


class ScoreTables(NamedTuple):
    """The policy, and its expectation of future pods, derived from the mix."""

    policy: int
    classes: Ints
    weight: float
    remainders: Floats
    cpu_per_gpu: float
    memory_per_gpu: float
    scarcity: float  # 1 in a large cluster; higher where one node is a large part of the cluster


@pinned_kernel
def choose(
    rows: NodeArrays,
    tables: ScoreTables,
    request: Ints,
    allowed: Mask,
    table: Ints,
    since: int,
    clock: int,
    lower_bounds: Ints,
) -> int:
    """Update one shape's `table` from clock `since` to `clock`, and return the best row or -1.

    `request` holds the resource columns, the number of shared cards, the units needed on each kind of card,
    and the same in thousandths. `lower_bounds` on the keys are optional: with them, a full scan marks rows
    that cannot win as having no room.
    """
    keys, winners, winning_keys, rank = table[KEYS], table[WINNERS], table[WINNING_KEYS], rows.rank
    if since < 0 or clock - since > min(LOG_SIZE, len(keys)):
        _scan(rows, tables, request, allowed, table, since, lower_bounds)
        since = clock
    for tick in range(since, clock):
        row = rows.log[tick % LOG_SIZE]
        changes_again = rows.version[row] != tick + 1
        if changes_again or not allowed[row]:
            continue
        key, block = NO_ROOM, row // BLOCK
        if _fits(rows, request, row):
            _cache_row(rows, tables, row)
            key, table[FIRST_CARDS, row] = _score(rows, tables, request, row)
        keys[row] = key
        if winners[block] == row and key > winning_keys[block]:
            _update_winner(table, rank, block)
        elif _beats(key, row, winning_keys[block], winners[block], rank):
            winners[block], winning_keys[block] = row, key
    least, best = winning_keys[0], winners[0]
    for block in range((len(keys) + BLOCK - 1) // BLOCK):
        if _beats(winning_keys[block], winners[block], least, best, rank):
            least, best = winning_keys[block], winners[block]
    return int(best) if least != NO_ROOM else -1


@lean_subroutine
def _scan(
    rows: NodeArrays, tables: ScoreTables, request: Ints, allowed: Mask, table: Ints, since: int, bounds: Ints
) -> None:
    """Rescore all rows changed after `since`. Rows in the same state (the same digest) are scored once."""
    keys, firsts, row_cache, memo = table[KEYS], table[FIRST_CARDS], rows.row_cache, rows.memo
    least = NO_ROOM
    for slot in range(MEMO_SIZE):
        memo[slot] = -1
    for row in range(len(keys)):
        if since >= 0 and rows.version[row] <= since:
            continue
        keys[row] = NO_ROOM
        if len(bounds) and bounds[row] > least:
            continue
        if allowed[row] and _fits(rows, request, row):
            _cache_row(rows, tables, row)
            digest = row_cache[row, _DIGEST]
            twin = memo[digest % MEMO_SIZE]
            has_twin = twin >= 0 and row_cache[twin, _DIGEST] == digest
            if has_twin and _cards_fit(rows, request, row, firsts[twin]):
                keys[row], firsts[row] = keys[twin], firsts[twin]
            else:
                keys[row], firsts[row] = _score(rows, tables, request, row)
                memo[digest % MEMO_SIZE], least = row, min(least, keys[row])
    for block in range((len(keys) + BLOCK - 1) // BLOCK):
        _update_winner(table, rows.rank, block)


@lean_kernel
def choose_within(table: Ints, rank: Ints, within: Mask) -> int:
    keys, least, best = table[KEYS], NO_ROOM, -1
    for block in range((len(keys) + BLOCK - 1) // BLOCK):
        if _beats(table[WINNING_KEYS, block], table[WINNERS, block], least, best, rank):
            for row in range(block * BLOCK, min((block + 1) * BLOCK, len(keys))):
                if within[row] and _beats(keys[row], row, least, best, rank):
                    least, best = keys[row], row
    return best


@lean_subroutine
def _beats(key: int, row: int, other_key: int, other: int, rank: Ints) -> bool:
    return bool(key < other_key or (key == other_key != NO_ROOM and rank[row] < rank[other]))


@lean_subroutine
def _update_winner(table: Ints, rank: Ints, block: int) -> None:
    """Find the block's best row with two plain minimum loops, since those compile to vector code."""
    start = block * BLOCK
    keys, rank = table[KEYS, start : start + BLOCK], rank[start : start + BLOCK]
    least = first = NO_ROOM
    for row in range(len(keys)):
        least = min(least, keys[row])
    for row in range(len(keys)):
        first = min(first, rank[row] * BLOCK + row if keys[row] == least else NO_ROOM)
    table[WINNERS, block], table[WINNING_KEYS, block] = start + first % BLOCK, least


@lean_subroutine
def _fits(rows: NodeArrays, request: Ints, row: int) -> bool:
    free = rows.free[row]
    width = len(free)
    for column in range(width):
        if free[column] < request[column]:
            return False
    if request[width] == 0:
        return True
    column = rows.kinds[rows.kind[row], 0]
    in_use = max(request[width] - (free[column] - request[column]), 0)  # shared cards that it must join
    return _cards_fit(rows, request, row, rows.opened[row] - in_use)


@lean_subroutine
def _cards_fit(rows: NodeArrays, request: Ints, row: int, first: int) -> bool:
    """True if a sharer fits on consecutive cards of the row's `left` from `first` on, then unused cards."""
    width, kind, count = rows.free.shape[1], rows.kind[row], rows.opened[row]
    devices, need, column = request[width], request[width + 1 + kind], rows.kinds[kind, 0]
    if devices == 0:
        return first == 0
    enough = first + devices - count <= rows.free[row, column] - request[column]
    in_range = 0 <= first <= count
    return bool(need > 0 and enough and in_range and (first == count or rows.left[row, first] >= need))


@lean_subroutine
def _cache_row(rows: NodeArrays, tables: ScoreTables, row: int) -> None:
    """Cache the row's values that do not depend on the pod, once for each version of the row."""
    cached = rows.row_cache[row]
    if cached[CACHED_AT] == rows.version[row]:
        return
    free, capacity, kind, count = rows.free[row], rows.capacity[row], rows.kind[row], rows.opened[row]
    card_column, thousandth = int(rows.kinds[kind, 0]), rows.kinds[kind, 1]
    whole = min(free[card_column], _MOST_CARDS)
    digest, gpus = _hash(kind + 1, cached[ALLOWED_BITS]), whole * CARD
    for column in (CPU_COLUMN, MEMORY_COLUMN, card_column):
        digest = _hash(_hash(digest, free[column]), capacity[column])
    for slot in range(count):
        digest = _hash(digest, rows.left[row, slot])
        rows.thousandths[row, slot] = rows.left[row, slot] // thousandth
        gpus += rows.thousandths[row, slot]
    for index in range(len(rows.devices)):
        column = int(rows.devices[index, 0])
        digest = _hash(_hash(digest, free[column]), capacity[column])
        gpus += rows.devices[index, 1] * min(free[column], 16) * CARD
    slack = 0.0
    for column in (CPU_COLUMN, MEMORY_COLUMN):
        slack += free[column] / max(capacity[column], 1)
    classes, demand = tables.classes[kind], 0
    for index in range(classes.shape[1]):
        demand += classes[_DEMAND, index] if classes[_BIT, index] & cached[ALLOWED_BITS] else 0
    cached[CACHED_AT], cached[_DIGEST] = rows.version[row], digest
    cached[_IN_DEMAND], cached[_CARDS] = demand, capacity[card_column]
    cached[_EMPTINESS] = min(gpus, 2**16 - 1) * 2**16 + int(slack * 32767)
    cached[_BASE_COST] = 0
    if tables.policy in (DEFAULT, FGD):  # the others score only the state after placement
        cpu, memory = free[CPU_COLUMN], free[MEMORY_COLUMN]
        cached[_BASE_COST] = _cost(rows, tables, row, cpu, memory, whole, 0, 0, 0)


@lean_subroutine
def _hash(digest: int, value: int) -> int:
    """Mix `value` into the digest. Every intermediate result stays below 2**63."""
    return (digest * 4_194_301 + value % 1_099_511_627_689) % 1_099_511_627_689


@lean_subroutine
def _score(rows: NodeArrays, tables: ScoreTables, request: Ints, row: int) -> tuple[int, int]:
    """Return the row's key, and the first card that the pod should take there."""
    free, kind, count = rows.free[row], rows.kind[row], rows.opened[row]
    width, column = len(free), rows.kinds[kind, 0]
    cpu, memory = free[CPU_COLUMN] - request[CPU_COLUMN], free[MEMORY_COLUMN] - request[MEMORY_COLUMN]
    whole = min(free[column], _MOST_CARDS) - request[column]
    devices, size = request[width], request[width + 1 + len(rows.kinds) + kind]
    least, chosen = NO_ROOM, 0
    for first in range(count + 1 if devices else 1):
        same = devices == 1 and 0 < first < count and rows.left[row, first] == rows.left[row, first - 1]
        if same or (devices and not _cards_fit(rows, request, row, first)):
            continue
        fresh, end = max(first + devices - count, 0), int(min(first + devices, count + FRESH_SCORED))
        after = _cost(rows, tables, row, cpu, memory, max(whole - fresh, 0), first, end, size)
        cost = (after - rows.row_cache[row, _BASE_COST] + 500) // 1000
        if cost < least or tables.policy == SPREAD:
            least, chosen = cost, first
    if len(rows.devices):
        least += _unasked_devices(rows, request, row)
    if tables.policy == FGD:
        # As published: a score out of 100, so that small differences tie.
        least = -math.floor(100 / (1 + math.exp(min(least / 1e6, 50.0))))
    return max(min(least, 2**30), -(2**30)) * 2**32 + rows.row_cache[row, _EMPTINESS], chosen


@lean_subroutine
def _unasked_devices(rows: NodeArrays, request: Ints, row: int) -> int:
    """Return the cost, in millionths of a GPU, of the row's other devices that the pod does not ask for.

    An unknown resource may be no accelerator at all, so it costs only enough to break a tie.
    """
    free, capacity = rows.free[row], rows.capacity[row]
    uses_node = request[rows.kinds[rows.kind[row], 0]] > 0 or request[len(free)] > 0
    cost = _UNUSED_GPUS if rows.row_cache[row, _CARDS] > 0 and not uses_node else 0
    cpus, memory = max(capacity[CPU_COLUMN], 1), max(capacity[MEMORY_COLUMN], 1)
    stranded = 0.0
    for index in range(len(rows.devices)):
        column, is_accelerator = rows.devices[index, 0], rows.devices[index, 1] > 0
        if request[column] > 0:
            uses_node = uses_node or is_accelerator
        elif capacity[column] > 0 and not is_accelerator:
            cost = max(cost, _UNKNOWN_DEVICE)
        elif capacity[column] > 0:
            cost, idle = _UNUSED_ACCELERATOR, free[column] / capacity[column]
            by_cpu = _starved(idle, free[CPU_COLUMN] / cpus, request[CPU_COLUMN] / cpus)
            by_memory = _starved(idle, free[MEMORY_COLUMN] / memory, request[MEMORY_COLUMN] / memory)
            stranded = max(stranded, min(capacity[column], 16) * (0.4 * by_cpu + 0.2 * by_memory))
    return cost if uses_node else cost + int(stranded * 1e6)


@lean_subroutine
def _starved(idle: float, free: float, taken: float) -> float:
    """Return the part of a node's accelerators that the loss of CPU or memory strands. All are fractions."""
    unfed = max(idle - 1.33 * (free - taken), 0.0) - max(idle - 1.33 * free, 0.0)
    return unfed + 0.25 * idle * taken


@lean_subroutine
def _cost(
    rows: NodeArrays,
    tables: ScoreTables,
    row: int,
    cpu: int,
    memory: int,
    whole: int,
    first: int,
    end: int,
    size: int,
) -> int:
    """Return the policy's cost, in billionths of a GPU, of the row having these amounts free.

    A share of `size` is first taken from each card from `first` up to `end`; those past `left` are unused.
    """
    kind, parts, cached, opened = rows.kind[row], rows.parts, rows.row_cache[row], rows.opened[row]
    cards, count = cached[_CARDS], max(opened, end)
    free, largest = whole * CARD, whole * CARD
    waste = cost = 0.0
    for slot in range(count):
        part = (rows.thousandths[row, slot] if slot < opened else CARD) - (size if first <= slot < end else 0)
        parts[slot] = part
        if part > 0:
            free += part
            largest = max(largest, part)
            waste += tables.remainders[kind, _WASTE, part // 10]
            cost += tables.remainders[kind, _COST, part // 10]
    gpus = free / CARD
    if tables.policy == BEST_FIT:
        cost = gpus + cpu / 16_000
    elif tables.policy == SPREAD:
        cost = -gpus / max(cards, 1) - cpu / max(rows.capacity[row, CPU_COLUMN], 1) - (cards == 0)
    elif tables.policy == FGD:
        cost = _fragmented(tables, kind, cached[ALLOWED_BITS], cpu, largest, parts, count, free)
    elif cards > 0:
        if free:
            cost += _stranded(tables, kind, cached, cpu, memory, largest, gpus, waste)
        cost -= tables.scarcity * _wholeness(cpu, whole, cards)
    return int(max(min(cost, 1e6), -1e6) * 1e9)


@lean_subroutine
def _fragmented(
    tables: ScoreTables, kind: int, reach: int, cpu: int, largest: int, parts: Ints, count: int, free: int
) -> float:
    """Return FGD's fragmentation: the expected free GPU on this node that the next pod could not use."""
    classes, usable = tables.classes, 0
    for index in range(classes.shape[2]):
        size = classes[kind, _SIZE, index]
        if size <= largest and classes[kind, _CPU, index] <= cpu and classes[kind, _BIT, index] & reach:
            too_small = 0
            for slot in range(count):
                too_small += parts[slot] if parts[slot] < size else 0
            usable += classes[kind, _WEIGHT, index] * (free - too_small)
    return (free - usable / tables.weight) / CARD


@lean_subroutine
def _stranded(
    tables: ScoreTables, kind: int, cached: Ints, cpu: int, mem: int, largest: int, gpus: float, waste: float
) -> float:
    """Return the free GPU that is likely to stay idle for lack of CPU, memory or pods that fit.

    The worth of that GPU to pods that can use few other nodes is subtracted.
    """
    classes, fitting, demand, reach = tables.classes, 0, int(cached[_IN_DEMAND]), cached[ALLOWED_BITS]
    for index in range(classes.shape[2]):
        fitting += classes[kind, _WEIGHT, index] * (
            ((classes[kind, _BIT, index] & reach) != 0)
            & (classes[kind, _SIZE, index] <= largest)
            & (classes[kind, _CPU, index] <= cpu)
            & (classes[kind, _MEMORY, index] <= mem)
        )
    usable = max(gpus - waste, 0.0)
    fed_by_cpu, fed_by_memory = cpu / tables.cpu_per_gpu, mem / tables.memory_per_gpu
    return (
        0.1 * gpus * (1 - fitting / tables.weight)
        - gpus * demand / 1e6
        + 0.4 * max(usable - 1.33 * fed_by_cpu, 0.0)
        + 0.2 * max(usable - 1.33 * fed_by_memory, 0.0)
        + 0.025 * usable * usable / (fed_by_cpu + 1.5)
    )


@lean_subroutine
def _wholeness(cpu: int, whole: int, cards: int) -> float:
    """Return the worth of a node's whole free cards: it grows with their number, and if all are free."""
    size, cores = min(whole, 16) / 8, min(cpu / 1000, 512.0)
    worth = 0.004 * size * size + 1e-6 * cores
    return worth + 0.006 + 0.0003 * size * size * cores if whole == cards else worth
