"""The kubelet's topology manager and the NUMA scores, as loops over one node's zones-by-resources matrix.

A set of zones is a bitmask of their positions in id order. Amounts are whole units. The first two columns
record which zone sets have memory allocated; memory and hugepages follow, then CPUs and devices.
"""

import numpy as np
from numpy.typing import NDArray

from moorage.engine.state.kernels import kernel, lean_kernel, lean_subroutine, subroutine
from moorage.engine.state.node_table import Ints, Mask

Scores = NDArray[np.int8]
Counts = NDArray[np.int8]
StateIds = NDArray[np.uint32]

MEM_USERS, MEM_SETS, FIRST_RESOURCE = range(3)  # a zone's memory allocations, and the sum of their masks
ZONES, COLUMNS, MEMORY_END, POLICY, POD_SCOPE, MAX_ZONES, CPUS, CONFIG_SIZE = range(8)  # indices of `config`
LENIENT, BEST_EFFORT, RESTRICTED, SINGLE = range(4)  # LENIENT is best-effort that never refuses memory
LEAST_ZONES, LEAST_ALLOCATED, MOST_ALLOCATED, BALANCED = range(4)
UNKNOWN, REFUSED = -2, -1
USABLE, SPARE, TAKEN, PLANES = range(4)  # planes of `work`; SPARE is what init containers left for reuse

_TRIES = 4096  # zone sets tried per size; never reached with 14 zones or fewer


@lean_subroutine
def _next_set(zones: int) -> int:
    """Return the next larger bitmask with the same number of bits set."""
    lowest = zones & -zones
    carried = zones + lowest
    return carried | ((zones ^ carried) // lowest >> 2)


@lean_subroutine
def _size(zones: int) -> int:
    size = 0
    while zones:
        size, zones = size + 1, zones & zones - 1
    return size


@lean_subroutine
def _covers(amounts: Ints, request: Ints, first: int, end: int, zones: int) -> bool:
    for column in range(first, end):
        total, zone = 0, 0
        while zones >> zone:
            total += amounts[zone, column] * (zones >> zone & 1)
            zone += 1
        if total < request[column]:
            return False
    return True


@lean_subroutine
def _provider_end(config: Ints, column: int) -> int:
    """Return where this hint provider's columns end. All memory is one provider; others are one each."""
    return int(max(column + 1, config[MEMORY_END]))


@lean_subroutine
def _needs_any(request: Ints, first: int, end: int) -> bool:
    total = 0
    for column in range(first, end):
        total += request[column]
    return total > 0


@lean_subroutine
def _locks_zones(config: Ints, request: Ints) -> bool:
    """True if the zones that serve this request's memory then serve no other set of zones."""
    return bool(config[POLICY] != LENIENT and _needs_any(request, FIRST_RESOURCE, config[MEMORY_END]))


@lean_subroutine
def _required_zones(spare: Ints, config: Ints, first: int, end: int, request: Ints) -> int:
    """Return the zones that a hint must include, because an init container left CPUs or devices there."""
    zones = 0
    for column in range(max(first, config[MEMORY_END]), end):
        for zone in range(config[ZONES]):
            if request[column] and spare[zone, column]:
                zones |= 1 << zone
    return zones


@lean_subroutine
def _narrowest(amounts: Ints, count: int, request: Ints, first: int, end: int, required: int) -> int:
    """Return the smallest number of zones that covers the request, or 0 if all zones together do not."""
    for width in range(1, count + 1):
        zones = (1 << width) - 1
        for _ in range(_TRIES):
            if zones >> count:
                break
            if zones & required == required and _covers(amounts, request, first, end, zones):
                return width
            zones = _next_set(zones)
    return 0


@lean_subroutine
def _memory_is_open(usable: Ints, count: int, zones: int) -> bool:
    """True unless one of the zones already serves memory as part of a different zone set."""
    closed = 0
    for zone in range(count):
        if zones >> zone & 1 and usable[zone, MEM_SETS] != usable[zone, MEM_USERS] * zones:
            closed += 1
    return not closed


@lean_subroutine
def _preferred(usable: Ints, spare: Ints, sizes: Ints, config: Ints, request: Ints, after: int) -> int:
    """Return the lowest zone set above `after` that is a preferred hint of every resource, or 0."""
    count, columns = int(config[ZONES]), int(config[COLUMNS])
    width, first = 0, FIRST_RESOURCE
    while first < columns:
        end = _provider_end(config, first)
        if _needs_any(request, first, end):
            least = _narrowest(sizes, count, request, first, end, 0)
            if not least or (width and least != width) or (least > 1 and config[POLICY] == SINGLE):
                return 0
            width = least
        first = end
    required = _required_zones(spare, config, FIRST_RESOURCE, columns, request)
    locks = _locks_zones(config, request)
    zones = _next_set(after) if after else (1 << width) - 1
    for _ in range(_TRIES):
        if zones >> count:
            break
        fits = zones & required == required and _covers(usable, request, FIRST_RESOURCE, columns, zones)
        if fits and (not locks or _memory_is_open(usable, count, zones)):
            return zones
        zones = _next_set(zones)
    return 0


@lean_subroutine
def _memory_hint(usable: Ints, config: Ints, request: Ints, required: int, after: int) -> int:
    """Return the next zone set, by size and then bitmask, that has `required` and can serve the memory."""
    count, end = int(config[ZONES]), int(config[MEMORY_END])
    zones = after
    for _ in range(_TRIES):
        zones = _next_set(zones) if zones else 1
        if zones >> count:
            zones = (2 << _size(zones)) - 1
            if zones >> count:
                break
        is_candidate = zones & required == required and _memory_is_open(usable, count, zones)
        if is_candidate and _covers(usable, request, FIRST_RESOURCE, end, zones):
            return zones
    return 0


@subroutine
def _is_merge(usable: Ints, count: int, request: Ints, providers: Ints, zones: int, within: int) -> bool:
    """True if `within` and one hint per provider can intersect in exactly `zones`."""
    hints = np.full(len(providers), (1 << count) - 1, np.int64)
    choice = np.zeros(count + 1, np.int64)  # for each zone, the next provider whose hint might omit it
    zone = 0
    for _ in range(_TRIES):
        if zone < 0 or zone == count:
            break
        tried = choice[zone]
        if (zones | ~within) >> zone & 1:
            choice[zone] = 1 - tried
            zone += -1 if tried else 1
            continue
        if tried:
            hints[tried - 1] |= 1 << zone
        if tried == len(providers):
            choice[zone] = 0
            zone -= 1
            continue
        choice[zone] += 1
        hints[tried] ^= 1 << zone
        first, end, required = providers[tried, 0], providers[tried, 1], providers[tried, 2]
        if not required >> zone & 1 and _covers(usable, request, first, end, hints[tried]):
            zone += 1
    return zone == count


@subroutine
def _lowest_merge(usable: Ints, config: Ints, request: Ints, providers: Ints, width: int) -> int:
    """Return the lowest merge of this width, or 0. `providers` leaves out memory where that locks zones."""
    count, locks = int(config[ZONES]), _locks_zones(config, request)
    zones = (1 << width) - 1
    for _ in range(_TRIES):
        if zones >> count:
            break
        within = _memory_hint(usable, config, request, zones, 0) if locks else (1 << count) - 1
        while within:
            if _is_merge(usable, count, request, providers, zones, within):
                return zones
            within = _memory_hint(usable, config, request, zones, within) if locks else 0
        zones = _next_set(zones)
    return 0


@subroutine
def _not_preferred(usable: Ints, spare: Ints, config: Ints, request: Ints) -> int:
    """Return the lowest merged hint that is as wide as the widest of the providers' narrowest hints.

    If there is none, a narrower one comes before a wider one.
    """
    count = int(config[ZONES])
    providers = np.empty((config[COLUMNS], 3), np.int64)
    hinting, width, first = 0, 0, FIRST_RESOURCE
    if _locks_zones(config, request):
        width, first = _size(_memory_hint(usable, config, request, 0, 0)), int(config[MEMORY_END])
    while first < config[COLUMNS]:
        end = _provider_end(config, first)
        required = _required_zones(spare, config, first, end, request)
        needed = _needs_any(request, first, end)
        least = _narrowest(usable, count, request, first, end, required) if needed else 0
        if least:
            providers[hinting, 0], providers[hinting, 1], providers[hinting, 2] = first, end, required
            hinting, width = hinting + 1, max(width, least)
        first = end
    for turn in range(count if width else 0):
        size = width - turn if turn < width else turn + 1
        zones = _lowest_merge(usable, config, request, providers[:hinting], size)
        if zones:
            return zones
    return (1 << count) - 1


@lean_subroutine
def _memory_zones(usable: Ints, config: Ints, request: Ints, hint: int) -> int:
    """Return the zones that serve the memory, or 0. Only `best-effort` widens a hint that is short of it."""
    if not _locks_zones(config, request):
        return hint
    if _covers(usable, request, FIRST_RESOURCE, config[MEMORY_END], hint):
        return hint if _memory_is_open(usable, config[ZONES], hint) else 0
    return _memory_hint(usable, config, request, hint, 0) if config[POLICY] == BEST_EFFORT else 0


@lean_subroutine
def _next_cpu_zone(usable: Ints, sizes: Ints, config: Ints, zones: int, need: int) -> int:
    """Return the zone that gives CPUs next: an unused one that `need` fills, else the fullest."""
    best, best_is_whole, column = -1, False, config[CPUS]
    for zone in range(config[ZONES]):
        free = usable[zone, column]
        is_whole = free == sizes[zone, column] and free <= need
        if zones >> zone & 1 and (
            best < 0
            or is_whole > best_is_whole
            or (is_whole == best_is_whole and free < usable[best, column])
        ):
            best, best_is_whole = zone, is_whole
    return best


@lean_subroutine
def _take(work: Ints, zone: int, column: int, most: int, keeps: bool) -> int:
    """Take up to `most` from a zone, init containers' leftovers first. Return the amount."""
    amount = min(most, work[USABLE, zone, column])
    reused = min(amount, work[SPARE, zone, column])
    work[TAKEN, zone, column] += amount - reused
    work[SPARE, zone, column] += -reused if keeps else amount - reused
    work[USABLE, zone, column] -= amount if keeps else 0
    return int(amount)


@lean_subroutine
def _take_from(work: Ints, sizes: Ints, config: Ints, column: int, need: int, zones: int, keeps: bool) -> int:
    """Take up to `need` from `zones`, and return the zones that gave any."""
    used, count = 0, int(config[ZONES])
    if column == config[CPUS]:
        while need and zones:
            zone = _next_cpu_zone(work[USABLE], sizes, config, zones, need)
            amount = _take(work, zone, column, need, keeps)
            used, need, zones = used | (amount > 0) << zone, need - amount, zones ^ 1 << zone
        return used
    fresh = need
    for zone in range(count):
        fresh -= min(fresh, work[SPARE, zone, column] * (zones >> zone & 1))
    reused = need - fresh
    for zone in range(count):
        if zones >> zone & 1:
            old = min(reused, work[SPARE, zone, column])
            amount = _take(work, zone, column, old + fresh, keeps)
            used, reused, fresh = used | (amount > 0) << zone, reused - old, fresh - (amount - old)
    return used


@lean_subroutine
def _allocate(work: Ints, sizes: Ints, config: Ints, request: Ints, hint: int, keeps: bool) -> int:
    """Allocate from the hint's zones, then others. Return the zones used, or 0 if the memory is refused."""
    memory = used = _memory_zones(work[USABLE], config, request, hint)
    for column in range(FIRST_RESOURCE, config[COLUMNS] if memory else 0):
        need, inside = request[column], memory if column < config[MEMORY_END] else hint
        if need:
            beyond = need
            for zone in range(config[ZONES]):
                beyond -= work[USABLE, zone, column] * (inside >> zone & 1)
            _take_from(work, sizes, config, column, need, inside, keeps)
            if beyond > 0:
                used |= _take_from(
                    work, sizes, config, column, beyond, (1 << config[ZONES]) - 1 ^ inside, keeps
                )
    if _locks_zones(config, request):
        for zone in range(config[ZONES]):
            if memory >> zone & 1:
                work[USABLE, zone, MEM_USERS] += 1
                work[USABLE, zone, MEM_SETS] += memory
                work[TAKEN, zone, MEM_USERS] -= 1
                work[TAKEN, zone, MEM_SETS] -= memory
                work[SPARE, zone, MEM_USERS] += not keeps
                work[SPARE, zone, MEM_SETS] += 0 if keeps else memory
    return used


next_hint, allocate = lean_kernel(_preferred), lean_kernel(_allocate)


@lean_subroutine
def _distance(costs: Ints, count: int, zones: int) -> int:
    total = 0
    for one in range(count):
        for other in range(count if zones >> one & 1 else 0):
            total += costs[one, other] * (zones >> other & 1)
    return total


@lean_subroutine
def _width_score(costs: Ints, config: Ints, used: int) -> tuple[int, bool]:
    """Return the number of zones in `used`, and whether no set of that size has a smaller total distance."""
    count, width = int(config[ZONES]), _size(used)
    distance, zones = _distance(costs, count, used), (1 << width) - 1
    for _ in range(_TRIES):
        if zones >> count:
            break
        if _distance(costs, count, zones) < distance:
            return width, False
        zones = _next_set(zones)
    return width, True


@lean_subroutine
def _fullness_score(free: Ints, config: Ints, request: Ints, scoring: int) -> int:
    """Score each zone by the allocation-based strategy `scoring`, and return the lowest score above 0."""
    lowest = 0
    for zone in range(config[ZONES]):
        requested, points, ratios, squares, over = 0, 0, 0.0, 0.0, False
        for column in range(FIRST_RESOURCE, config[COLUMNS]):
            wanted, have = request[column], free[zone, column]
            if wanted:
                ratio = wanted / have if have else 1.0
                requested, over = requested + 1, over or ratio > 1
                ratios, squares = ratios + ratio, squares + ratio * ratio
                if wanted <= have:
                    points += 100 * (wanted if scoring == MOST_ALLOCATED else have - wanted) // have
        score = points // requested
        if scoring == BALANCED:
            variance = (squares - ratios * ratios / requested) / (requested - 1) if requested > 1 else 0.0
            score = 0 if over else int(100 * (1 - variance) + 1e-9)
        if score and (not lowest or score < lowest):
            lowest = score
    return lowest


@subroutine
def _admit(
    free: Ints, sizes: Ints, costs: Ints, config: Ints, requests: Ints, keeps: Mask, scoring: int, work: Ints
) -> tuple[int, int]:
    """Return the pod's score and zones; its usage stays in `work`. The last request is the whole pod's."""
    for zone in range(config[ZONES]):
        for column in range(config[COLUMNS]):
            work[USABLE, zone, column] = free[zone, column]
            work[SPARE, zone, column] = work[TAKEN, zone, column] = 0
    usable, spare, containers = work[USABLE], work[SPARE], len(requests) - 1
    picked, merges, widest, closest, points, short = 0, 0, 0, True, 0, False
    for index in range(containers if config[POD_SCOPE] else 0, containers + config[POD_SCOPE]):
        request = requests[index]
        if not _needs_any(request, FIRST_RESOURCE, config[COLUMNS]):
            continue
        hint = _preferred(usable, spare, sizes, config, request, 0)
        if not hint and config[POLICY] >= RESTRICTED:
            return REFUSED, 0
        all_zones = (1 << config[ZONES]) - 1
        if not hint and not _covers(usable, request, FIRST_RESOURCE, config[COLUMNS], all_zones):
            short = True
        hint = hint or _not_preferred(usable, spare, config, request)
        used = 0
        for each in range(0 if config[POD_SCOPE] else index, min(index + 1, containers)):
            zones = _allocate(work, sizes, config, requests[each], hint, keeps[each])
            if not zones:
                return REFUSED, 0
            used |= zones
        picked, merges = picked | used, merges + 1
        if scoring == LEAST_ZONES:
            width, close = _width_score(costs, config, used)
            widest, closest = max(widest, width), closest and close
        elif config[POLICY] == SINGLE:
            points += _fullness_score(free, config, request, scoring)
    if short or not merges:
        return 0 if short else 100, picked
    if scoring != LEAST_ZONES:
        return points // merges, picked
    step = int(100 // config[MAX_ZONES])
    return max(0, 100 - widest * step + closest * (step // 2)), picked


@kernel
def admit(
    free: Ints, sizes: Ints, costs: Ints, config: Ints, requests: Ints, keeps: Mask, scoring: int
) -> tuple[int, int, Ints, Ints]:
    """Admit a pod on one node. Return its score or `REFUSED`, its zones, and its usage of each zone.

    The first usage holds until its init containers have ended, and the second from then on. The kubelet then
    takes back the memory that they leave, but not their CPUs and devices.
    """
    work = np.empty((PLANES, config[ZONES], config[COLUMNS]), np.int64)
    score, zones = _admit(free, sizes, costs, config, requests, keeps, scoring, work)
    lasting, is_less = work[TAKEN].copy(), False
    for zone in range(config[ZONES]):
        for column in range(config[MEMORY_END]):
            spare = work[SPARE, zone, column]
            lasting[zone, column] += spare if column < FIRST_RESOURCE else -spare
            is_less = is_less or (column >= FIRST_RESOURCE and spare > 0)
    return score, zones, work[TAKEN].copy() if is_less else lasting, lasting


@lean_subroutine
def _look_up(
    candidates: Mask, first: StateIds, counts: Counts, scores: Scores, by_row: Scores, open_rows: Ints
) -> int:
    """Fill `by_row` from cached scores. List the rows that need more work in `open_rows`; return how many."""
    listed = 0
    for row in range(len(candidates)):
        known = scores[first[row]]  # read either way: a branch on the mask is mispredicted too often
        by_row[row] = score = known if candidates[row] else REFUSED
        if (score == UNKNOWN) | ((counts[row] > 1) & (score != REFUSED)):
            open_rows[listed] = row
            listed += 1
    return listed


@kernel
def score_rows(
    candidates: Mask,
    scores: Scores,
    states: tuple[StateIds, Counts, Ints, Ints],
    layouts: tuple[Ints, Ints, Ints, Ints],
    requests: Ints,
    keeps: Mask,
    scoring: int,
) -> Scores:
    """Score each candidate node by its likeliest zone state, or `REFUSED` if any state refuses the pod.

    `scores` is a cache by state, filled as needed. `requests` has a column for each resource of any layout.
    """
    outcomes, counts, frees, layout_of = states
    sizes, costs, config, resources = layouts
    by_row, open_rows = np.empty(len(candidates), np.int8), np.empty(len(candidates), np.int64)
    work = np.empty((PLANES, frees.shape[1], frees.shape[2]), np.int64)
    local = np.zeros((len(requests), frees.shape[2]), np.int64)
    for row in open_rows[: _look_up(candidates, outcomes[0], counts, scores, by_row, open_rows)]:
        for outcome in range(counts[row]):
            state = outcomes[outcome, row]
            if scores[state] == UNKNOWN:
                layout = layout_of[state]
                for index in range(len(requests)):
                    for column in range(FIRST_RESOURCE, config[layout, COLUMNS]):
                        local[index, column] = requests[index, resources[layout, column]]
                scores[state] = _admit(
                    frees[state], sizes[layout], costs[layout], config[layout], local, keeps, scoring, work
                )[0]
            if not outcome or scores[state] == REFUSED:
                by_row[row] = scores[state]
    return by_row
