import pytest
from support import handmade


@pytest.fixture(scope="session")
def cpu_library(tmp_path_factory):
    return handmade.build(tmp_path_factory.mktemp("cpu") / "hand")


@pytest.fixture(scope="session")
def opencl_library(tmp_path_factory):
    return handmade.build(tmp_path_factory.mktemp("opencl") / "hand", "opencl")
