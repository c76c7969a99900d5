import pytest
from support import handmade, handmade_model


@pytest.fixture(scope="session")
def cpu_library(tmp_path_factory):
    return handmade.build(tmp_path_factory.mktemp("cpu") / "hand")


@pytest.fixture(scope="session")
def opencl_library(tmp_path_factory):
    return handmade.build(tmp_path_factory.mktemp("opencl") / "hand", "opencl")


@pytest.fixture(scope="session")
def cpu_model(tmp_path_factory):
    return handmade_model.build(tmp_path_factory.mktemp("cpu") / "net")


@pytest.fixture(scope="session")
def opencl_model(tmp_path_factory):
    return handmade_model.build(tmp_path_factory.mktemp("opencl") / "net", "opencl")
