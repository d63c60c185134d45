"""The keywords that all built-in shields take."""

from collections.abc import Sequence
from typing import ClassVar, TypeAlias

from sayso.core.errors import ConfigError
from sayso.core.shield import Action, Stage
from sayso.shields.screening import as_tuple

Strings: TypeAlias = str | Sequence[str]

EVERY_STAGE = tuple(Stage)


class BuiltInShield:
    """The base of the built-in shields: an action, stages, waivers and a name."""

    kind: ClassVar[str]

    def __init__(self, action: str | None, stages: Strings, waive: Strings, name: str | None) -> None:
        self.name = name or self.kind
        self.action = None if action is None else Action(action)
        self.stages = tuple(Stage(stage) for stage in as_tuple(stages))
        self.waive = as_tuple(waive)
        if not self.stages:
            raise ConfigError(f"The shield {self.name!r} has no stages. Name some of {', '.join(Stage)}.")
        for pattern in self.waive:
            if "." not in pattern and "*" not in pattern:
                raise ConfigError(
                    f"The shield {self.name!r} waives {pattern!r}, which is no tool. "
                    f"Write source.operation, such as 'local.{pattern}' or '{pattern}.*'."
                )

    def action_at(self, stage: Stage) -> Action:
        """Return the action for a stage. The default is to redact, but to block arguments.

        A tool would store the marker of a redaction as if it were data.
        """
        return self.action or (Action.BLOCK if stage == Stage.ARGUMENTS else Action.REDACT)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r}, action={self.action!r}, stages={self.stages!r})"
