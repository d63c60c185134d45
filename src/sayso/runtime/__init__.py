"""The one pipeline that every call goes through, and the runtime that holds its tools, rules and store."""

from sayso.runtime.profile import Profile
from sayso.runtime.runtime import Runtime

__all__ = ["Profile", "Runtime"]
