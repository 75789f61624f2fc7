import pytest
import torch
from hypothesis import settings

import layerwatch
from tests.support.models import CALIBRATION, REFERENCE, make_model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
def device(request):
    return request.param


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def profile(model):
    return layerwatch.fit(model, REFERENCE, calibration=CALIBRATION, device="cpu")


@pytest.fixture(scope="session")
def profile_folder(profile, tmp_path_factory):
    folder = tmp_path_factory.mktemp("profile")
    profile.save(folder)
    return folder
