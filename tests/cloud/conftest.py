import pytest

from scripted_service import Service, scripted_python
from service import wakeline_local
from support import tank_job


@pytest.fixture
def service(tmp_path, trained, monkeypatch):
    with wakeline_local(tmp_path, tank_job(tmp_path), scripted_python(tmp_path, trained)) as stand_in:
        yield Service(stand_in, tmp_path, monkeypatch)


@pytest.fixture
def by_itself(tmp_path, trained, monkeypatch):
    """Local mode as a user has it, with its own functions and events."""
    with wakeline_local(tmp_path, tank_job(tmp_path), scripted_python(tmp_path, trained), events=True) as stand_in:
        monkeypatch.setenv("WAKELINE_LOCAL_ENDPOINT", stand_in.endpoint)
        yield stand_in
