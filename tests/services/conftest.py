from tests.server.conftest import app_state, dana, start_server

__all__ = ["app_state", "dana", "start_server"]
