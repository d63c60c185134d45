"""What an interface needs to know of versions, with which a change that is based on an old reading is refused."""

from sayso.store.repositories.versions import ABSENT, Stale

__all__ = ["ABSENT", "Stale"]
