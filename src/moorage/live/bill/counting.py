"""Adds pods' lives to the bill. The bill says what it has counted, so adding a life again adds nothing."""

from collections.abc import Collection, Iterator

from moorage.model.bill import DAY, Amounts, Bill, Life, add_amount, days_in, only_days

# The bill lists a pod by its UID for some seconds after its start and its end, so a report that comes that
# late is still counted once. It takes the longest of these spans that lists at most `MOST_LISTED` pods.
LISTED_FOR = (600, 60, 10, 0)
MOST_LISTED = 15_000
KEPT_DAYS = 366
LAG = 5  # running pods are counted up to this long ago, since a kubelet takes seconds to report an end


def new_bill(now: int, first_day: int = 0) -> Bill:
    """Return a bill that counts each pod from its start, but not before that day or a year ago."""
    begin = max(first_day, now // DAY - KEPT_DAYS) * DAY
    return Bill(begin, begin)


def closed_days(bill: Bill) -> set[int]:
    """Return the days to which nothing more can be added."""
    return {day for day in days_in(bill.amounts) if day < _first_open_day(bill)}


def count(bill: Bill, lives: Collection[Life], now: int, pods_version: str) -> tuple[Bill, Amounts]:
    """Return the bill with all that it lacked of these lives, and what that was.

    `lives` must have every pod that runs, as one that is left out loses its time up to `now`.
    """
    at, first_day = max(bill.at, now - LAG), now // DAY - KEPT_DAYS
    floor = max(first_day, _first_open_day(bill)) * DAY
    running, ended = dict(bill.running), dict(bill.ended)
    starts: dict[str, int] = {}
    added: Amounts = {}
    for life in lives:
        uid, start = life.uid, life.start
        if uid in ended:
            continue
        was_listed = uid in running
        counted_to = running.pop(uid, start if start >= bill.since else bill.at)
        end = at if life.end is None else life.end
        for day, amount in _by_day(life, max(counted_to, floor), end):
            add_amount(added, life.account, day, amount)
        if life.end is None:
            running[uid], starts[uid] = max(counted_to, at), start
        elif was_listed or end >= bill.since:
            ended[uid] = end
            if life.eviction and (lost := sum(amount for _, amount in _by_day(life, start, end))):
                add_amount(added, life.account._replace(reason=life.eviction), max(end, floor) // DAY, lost)
    amounts = only_days(bill.amounts, {day for day in days_in(bill.amounts) if day >= first_day})
    for account, days in added.items():
        for day, amount in days.items():
            add_amount(amounts, account, day, amount)
    for span in LISTED_FOR:
        since = max(bill.since, at - span)
        oldest = since - span // 10  # two replicas may differ a little on when a pod ended
        running = {uid: time for uid, time in running.items() if starts.get(uid, time) >= oldest}
        ended = {uid: time for uid, time in ended.items() if time >= oldest}
        if len(running) + len(ended) <= MOST_LISTED:
            break
    return Bill(at, since, amounts, running, ended, pods_version), added


def _first_open_day(bill: Bill) -> int:
    return min([bill.since, *bill.running.values()]) // DAY


def _by_day(life: Life, begin: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield the GPU time that the pod had between the two times, in parts that each lie within a day."""
    for since, gpus in reversed(life.steps):
        time = max(since, begin)
        while gpus and time < end:
            day = time // DAY
            until = min(end, (day + 1) * DAY)
            yield day, gpus * (until - time)
            time = until
        end = min(end, since)
