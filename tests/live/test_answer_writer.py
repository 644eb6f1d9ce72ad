import asyncio
from types import SimpleNamespace

import pytest

from moorage.live.answer_writer import AnswerWriter


@pytest.mark.parametrize("iterations", range(1, 5))
async def test_the_writer_stops_whenever_it_is_cancelled(iterations, monkeypatch):
    """A writer that went on would keep a leader that has lost its Lease from ever standing by."""
    idle = asyncio.Event()
    writer = AnswerWriter(None, SimpleNamespace(catalog=None, on_wire=[]), None, None, idle)
    monkeypatch.setattr(writer, "_subject", lambda key: key)
    monkeypatch.setattr(writer, "_answer", lambda key: None)
    idle.set()
    answering = asyncio.create_task(writer._answer_slowly("default/job"))
    for _ in range(iterations):
        await asyncio.sleep(0)
    answering.cancel()
    await asyncio.wait([answering])
    assert answering.cancelled()
