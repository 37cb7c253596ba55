from contextlib import ExitStack

import pytest
from fastapi.testclient import TestClient

from recurra.runtime.service.service import Service
from recurra.runtime.web.app import make_app


@pytest.fixture
def client_of():
    """Serves a model in this process, with no socket. It is never closed, so its state is left as by a kill."""
    with ExitStack() as stack:

        def client_of(model, state=None, token=None):
            service = Service(model, state)
            service.start(None)
            return stack.enter_context(TestClient(make_app(service, token), "http://127.0.0.1:8000"))

        yield client_of
