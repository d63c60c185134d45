"""The agent loop, with tool choice, conversations, and agents as each other's tools."""

from sayso.agent.agent import Agent
from sayso.agent.options import Budget

__all__ = ["Agent", "Budget"]
