import pytest

import models
from tests.frontend.torch.support import agrees, regions

REGIONS = {"blockdrop": (0, 6, 0), "skipnet": (0, 5, 0), "rae": (0, 1, 3)}


@pytest.mark.parametrize("name", models.NAMES)
def test_control_flow_stays_control_flow(name):
    model, inputs = models.load(name, tiny=True, count=3)
    assert regions(agrees(model, *inputs)) == REGIONS.get(name, (1, 0, 0))
