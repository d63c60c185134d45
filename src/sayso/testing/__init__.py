"""Aids for testing agents with no key and no network."""

from sayso.testing.scripted import ScriptedModel, call

__all__ = ["ScriptedModel", "call"]
