import pytest

from tests.support.proxy import Proxy


@pytest.fixture
def proxy(plane):
    with Proxy(plane) as proxy:
        yield proxy
