from tests.server.conftest import dana, live, start_server

__all__ = ["dana", "live", "start_server"]
