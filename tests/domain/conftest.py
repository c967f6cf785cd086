import pytest

from tests.support.pool_world import PoolWorld


@pytest.fixture
def pool(tmp_path):
    """Makes pools on a virtual clock. When the test ends, the log of each must replay."""
    made = []

    def make(settings=(), **options):
        made.append(PoolWorld(dict(settings), str(tmp_path / f"{len(made)}.db"), **options))
        return made[-1]

    yield make
    for world in made:
        assert world.state is not None
        assert (world.replay().differences, world.replay().not_replayable) == ([], [])
        world.database.close()
