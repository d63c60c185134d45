"""`sayso.toml`, plugins and scaffolding: what builds a runtime and its agents from a folder."""

from sayso.project.project import Project, load

__all__ = ["Project", "load"]
