"""Projects: loading `sayso.toml` and plugins into a runtime and its agents, and writing new projects."""

from sayso.project.project import Project, load

__all__ = ["Project", "load"]
