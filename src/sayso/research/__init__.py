"""Assessments whose findings cite only what tools really returned."""

from sayso.research.assessment import Assessment, Finding, Level
from sayso.research.checks import Check, Outcome
from sayso.research.clients import BraveClient, SearxngClient, get_json
from sayso.research.lookups import Registry, RegistryEntry, registry_lookup, report_lookup
from sayso.research.researcher import Researcher
from sayso.research.search import Hit, WebSearchClient, web_search

__all__ = [
    "Assessment", "BraveClient", "Check", "Finding", "Hit", "Level", "Outcome", "Registry", "RegistryEntry",
    "Researcher", "SearxngClient", "WebSearchClient", "get_json", "registry_lookup", "report_lookup", "web_search",
]  # fmt: skip
