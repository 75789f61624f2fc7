import pytest

from tests.support.avro_notes import NOTE
from tests.support.registry import registry


@pytest.fixture
def server():
    with registry() as running:
        running.add(NOTE)
        yield running
