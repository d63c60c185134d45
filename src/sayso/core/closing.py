"""A base class that makes an object with `close` and `aclose` a context manager of both kinds."""

from abc import ABC, abstractmethod
from typing import Self


class Closing(ABC):
    """Closes at the end of a `with` or an `async with`."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    async def aclose(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
