from tests.server.gateway.conftest import serve

__all__ = ["serve"]
