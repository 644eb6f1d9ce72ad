from moorage.engine.state.node_table import NodeTable
from moorage.engine.state.shapes import ShapeCache, Shapes
from moorage.simulate.trace import TracePod


def test_a_cache_keeps_the_shapes_in_use_and_few_others():
    shapes = Shapes(NodeTable(), frozenset(), lambda requirements: 0)
    cache = ShapeCache(lambda shape: object())
    used = shapes.acquire(TracePod("", 1, 1, 1, 1000, ()).requirements)
    value = cache[used]
    for cpu in range(2, 3000):
        shape = shapes.acquire(TracePod("", cpu, 1, 1, 1000, ()).requirements)
        assert cache[shape] is not value
        shapes.release(shape)
    assert cache[used] is value
    assert len(cache) < 300
