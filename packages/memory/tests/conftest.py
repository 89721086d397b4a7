import pytest

from support.stores import DURABLE, StoreLocation


@pytest.fixture(params=DURABLE)
def location(request):
    """Each durable backend in turn. Narrow it with `support.stores.parametrize_backends`."""
    return StoreLocation(request.param, request)
