"""The bill's sums and its stored form, with no API server."""

import base64
import gzip
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from moorage.live.bill import counting
from moorage.live.bill.counting import LAG, closed_days, count, new_bill
from moorage.live.bill.reader import summed
from moorage.model.bill import DAY, OTHER, Account, Life
from moorage.objects import bill as stored

TODAY = 20_000
NOON = TODAY * DAY + DAY // 2
TEAM = Account("team", "ml", "H100")
LOST = TEAM._replace(reason="Preempted")


def life(uid, start, end=None, gpus=1, eviction=None):
    return Life(uid, TEAM, ((start, gpus),), end, eviction)


def add(bill, now, *lives):
    """Counts the lives, and returns the bill as another process would read it."""
    counted, _ = count(bill or new_bill(now), lives, now, "7")
    return stored.parse_bill(stored.bill_manifest("a/b", counted))


def test_a_life_is_divided_at_midnight_and_lost_on_the_day_of_its_eviction():
    midnight = TODAY * DAY
    bill = add(None, NOON, life("a", midnight - DAY - 5, midnight + 7, gpus=2, eviction="Preempted"))
    assert bill.amounts == {
        TEAM: {TODAY - 2: 10, TODAY - 1: 2 * DAY, TODAY: 14},
        LOST: {TODAY: 2 * DAY + 24},
    }
    assert closed_days(bill) == {TODAY - 2, TODAY - 1}


def test_a_pod_that_is_reported_after_a_write_is_counted_from_its_start():
    bill = add(add(None, NOON), NOON + 9, life("second", NOON - 5, NOON - 4), life("runs", NOON - 3))
    assert bill.amounts == {TEAM: {TODAY: 1 + 12 - LAG}}


def test_a_replica_that_has_missed_an_end_adds_nothing():
    bill = add(None, NOON, life("a", NOON - 9000, NOON - 2))
    assert add(bill, NOON + 60, life("a", NOON - 9000)).amounts == bill.amounts


def test_a_clock_that_is_behind_counts_nothing_again():
    running = life("a", NOON - 9000)
    bill = add(add(add(None, NOON, running), NOON - 100, running), NOON + 10, running)
    assert bill.amounts == {TEAM: {TODAY: 9010 - LAG}}


def test_an_outage_of_days_is_made_up_and_no_closed_day_changes():
    running = life("a", NOON - DAY)
    before = add(None, NOON, running)
    after = add(before, NOON + 3 * DAY, running, life("b", NOON + DAY, NOON + DAY + 1))
    assert sum(after.amounts[TEAM].values()) == 4 * DAY + 1 - LAG
    assert closed_days(before) == {TODAY - 1} and after.amounts[TEAM][TODAY - 1] == DAY // 2


def test_the_bill_goes_back_a_year_at_most():
    assert len(add(None, NOON, life("a", 0)).amounts[TEAM]) == 367


@pytest.mark.parametrize("seed", range(20))
def test_any_order_of_writers_gives_the_sum_over_the_lives(seed):
    """Writers report ended pods any number of times, and some of their writes are never stored."""
    rng, bill = random.Random(seed), None
    starts = [TODAY * DAY + rng.randint(-2000, 2000) for _ in range(60)]
    lives = [
        life(
            str(n),
            at,
            at + rng.choice((1, 30, 900, 3000)),
            rng.randint(1, 8),
            rng.choice((None, "Preempted")),
        )
        for n, at in enumerate(starts)
    ]
    times = sorted(TODAY * DAY + rng.randint(-2000, 5000) for _ in range(rng.choice((3, 60))))
    for now in (*times, TODAY * DAY + 6000):
        seen = [each if each.end <= now else replace(each, end=None) for each in lives if each.start <= now]
        written = add(bill, now, *seen)
        bill = written if rng.random() < 0.7 or now > times[-1] else bill
    expected = Counter()
    for each in lives:
        for account in (TEAM, LOST) if each.eviction else (TEAM,):
            expected[account] += each.steps[0][1] * (each.end - each.start)
    assert {account: sum(days.values()) for account, days in bill.amounts.items()} == expected
    assert not bill.running and not bill.ended


def test_a_burst_of_pods_is_counted_once_without_listing_them_all(monkeypatch):
    monkeypatch.setattr(counting, "MOST_LISTED", 16)
    lives = [life(str(n), NOON - 100 + n, NOON - 99 + n, eviction="Preempted") for n in range(100)]
    bill = add(add(None, NOON, *lives), NOON + 1, *lives)
    assert bill.amounts == {TEAM: {TODAY: 100}, LOST: {TODAY: 100}} and len(bill.ended) <= 16


def test_a_month_that_is_too_large_keeps_every_hour_and_the_largest_namespaces(monkeypatch):
    monkeypatch.setattr(stored, "MOST_BYTES", 8000)
    rng = random.Random(0)
    amounts = {
        Account(f"q{n % 3}", f"ns{n}", "H100"): {TODAY + day: rng.randrange(10**12) for day in range(5)}
        for n in range(1000)
    }
    amounts[TEAM] = {TODAY: 10**30}
    manifest = stored.month_manifest("a/b", amounts)
    kept = stored.parse_month(manifest)
    assert len(base64.b64decode(*manifest["binaryData"].values())) <= 8000
    assert summed([kept], ["queue", "model"]) == summed([amounts], ["queue", "model"])
    assert kept[TEAM] == amounts[TEAM] and Account("q0", OTHER, "H100") in kept


@pytest.mark.parametrize(
    "data, cause",
    [
        (b"plain", "damaged"),
        (gzip.compress(b'{"version": 1, "accounts": []}')[:20], "damaged"),
        (gzip.compress(b'{"version": 1, "accounts": [["q", "n", "m", "", {"1": -1}]]}'), "damaged"),
        (gzip.compress(b'{"version": 2}'), "a newer Moorage"),
    ],
    ids=["plain", "cut off", "negative", "newer"],  # gzip's bytes hold the time, so they cannot name a test
)
def test_an_unusable_record_is_refused(data, cause):
    with pytest.raises(ValueError, match=cause):
        stored.parse_month({"binaryData": {"bill.json.gz": base64.b64encode(data).decode()}})
