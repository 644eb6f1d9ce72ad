import asyncio
import gc
import weakref

import psutil
import pytest

from moorage import gc_tuning


class Ring:
    def __init__(self):
        self.itself = self


@pytest.fixture(autouse=True)
def restore_gc():
    thresholds = gc.get_threshold()
    yield
    gc.unfreeze()
    gc.set_threshold(*thresholds)


async def one_period():
    await asyncio.sleep(1.5 * gc_tuning._YOUNG_PERIOD)


async def test_replacement_objects_do_not_build_up_for_one_long_pause():
    kept = [[] for _ in range(20_000)]
    collecting = asyncio.create_task(gc_tuning.collect_briefly())
    await asyncio.sleep(0)
    for index in range(len(kept)):
        kept[index] = []
    assert len(gc.get_objects(0)) > 15_000
    await one_period()
    collecting.cancel()
    assert len(gc.get_objects(0)) + len(gc.get_objects(1)) < 3_000


async def test_a_long_lived_cycle_is_freed_by_the_full_collection(monkeypatch):
    monkeypatch.setattr(gc_tuning, "_FULL_PERIOD", 3 * gc_tuning._YOUNG_PERIOD)
    collecting = asyncio.create_task(gc_tuning.collect_briefly())
    await asyncio.sleep(0)
    ring = Ring()
    gc.collect(1)
    alive, ring = weakref.ref(ring), None
    async with asyncio.timeout(30):
        while alive():
            await one_period()
    collecting.cancel()
    assert alive() is None


@pytest.mark.parametrize(("slow", "is_repeated"), [(-1, False), (1000, True)])
async def test_only_a_quick_full_collection_is_soon_repeated(slow, is_repeated, monkeypatch):
    generations = []
    monkeypatch.setattr(gc, "collect", generations.append)
    for name, value in (("_YOUNG_PERIOD", 0), ("_FULL_PERIOD", 0), ("_SLOW", slow)):
        monkeypatch.setattr(gc_tuning, name, value)
    collecting = asyncio.create_task(gc_tuning.collect_briefly())
    while len(generations) < 3:
        await asyncio.sleep(0)
    collecting.cancel()
    assert generations[:3] == ([2, 2, 2] if is_repeated else [2, 1, 1])


async def test_free_memory_between_blocks_in_use_is_given_back(monkeypatch):
    monkeypatch.setattr(gc_tuning, "_TRIM_PERIOD", 0)
    blocks = [b"x" * size for size in (100_000, 1_000) * 1_000]
    del blocks[::2]
    process = psutil.Process()
    before = process.memory_info().rss
    trimming = asyncio.create_task(gc_tuning.trim_heap())
    await asyncio.sleep(0.01)
    trimming.cancel()
    assert before - process.memory_info().rss > 50_000_000
