"""What only the command line may do: reach the server's files and environment, or redirect a secret.

Whoever has the command line can do all that anyway. Someone who has stolen an admin's session must not be able to.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from sayso.core.errors import Forbidden
from sayso.core.json import Json, JsonObject, leaves
from sayso.core.operation import Operation
from sayso.core.settings import Settings
from sayso.models.weights import DEMO
from sayso.project import Project
from sayso.runtime import settings
from sayso.runtime.config import Config
from sayso.runtime.settings import Setting
from sayso.store.repositories.settings import SettingId

_HOSTED_MODEL = re.compile(r"(openai|openai-chat|anthropic|gemini|ollama):(?!.*\.\.)\w[\w.:/@+-]{0,199}", re.ASCII)
_AGENT_KEYS = {"model", "description", "instructions", "role", "tier_ceiling", "owner", "max_steps"}
_PATH_FORMATS = {"path", "file-path", "directory-path"}


def _locked_settings() -> set[tuple[type[Settings], str]]:
    # Imported here, since the built-in tools bring an HTTP client along, which would slow the start of most commands.
    from sayso.sources.builtin.files import FileSettings
    from sayso.sources.builtin.web import UrlSettings

    return {(FileSettings, "root"), (UrlSettings, "allow_hosts")}


def known_models(project: Project) -> list[str]:
    """Return the models that `sayso.toml` names, and the demo model."""
    declared = (table.get("model") for table in project.agents.declared.values())
    return list(dict.fromkeys([*filter(None, declared), f"local:{DEMO}"]))


def check_agent(project: Project, keys: Iterable[str], model: str | None, stored: JsonObject) -> None:
    """Raise Forbidden unless these keys and this model may be written over an agent's `stored` table.

    A model's name after `local:`, or after a plugin's prefix, can be a file or an address.
    """
    if others := sorted(set(keys) - _AGENT_KEYS):
        raise Forbidden(f"An agent's {', '.join(others)} can only be set in sayso.toml.")
    if model == stored.get("model"):
        return
    if model and not (_HOSTED_MODEL.fullmatch(model) or model in known_models(project)):
        raise Forbidden(
            "Here a model is openai:, openai-chat:, anthropic:, gemini: or ollama: and its name, or one of "
            f"{', '.join(known_models(project))}. Declare any other in sayso.toml."
        )
    before, after = (str(each).partition(":")[0] for each in (stored.get("model"), model))
    if before != after and stored.keys() & {"base_url", "api_key", "headers"}:
        raise Forbidden("This agent has an address or a key of its own, so its provider cannot be changed here.")


def _is_free_text(schema: Json) -> bool:
    """True if a value of this schema can be any text, and so can name a host."""
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return any(map(_is_free_text, choices))
    if schema.get("type") == "array":
        return _is_free_text(schema.get("items", {}))
    return not ({"enum", "const"} & schema.keys() or schema.get("type") in ("integer", "number", "boolean", "null"))


@dataclass(frozen=True)
class SettingsGuard:
    """Checks changes to one tool's settings at one level."""

    config: Config
    operation: Operation
    siblings: Iterable[Operation]
    """The other tools of the same source, which can share the settings."""
    owner: str | None
    agent: str | None

    def _describe(self, operation: Operation) -> dict[str, Setting]:
        return {each.key: each for each in settings.describe(self.config, operation, self.owner, self.agent)}

    def _class_of(self, key: str) -> type[Settings]:
        return [cls for cls in self.operation.settings if key in cls.model_fields][-1]

    def is_locked(self, setting: Setting) -> bool:
        """True if the setting names files or private hosts."""
        formats = (each.get("format") for each in (setting.schema, *setting.schema.get("anyOf", ())))
        paths = _PATH_FORMATS.intersection([*formats, *leaves(setting.schema.get("items"))])
        return bool(paths) or (self._class_of(setting.key), setting.key) in _locked_settings()

    def _companions(self, key: str) -> dict[tuple[str, str], Setting]:
        """Return the settings that some tool gets together with this one, by class and key."""
        own, found = self._class_of(key), dict[tuple[str, str], Setting]()
        for operation in (each for each in (self.operation, *self.siblings) if own in each.settings):
            described = self._describe(operation)
            found |= {(cls.__name__, name): described[name] for cls in operation.settings for name in cls.model_fields}
        return found

    def secrets_beside(self, setting: Setting) -> list[tuple[str, bool]]:
        """Return the secrets that a tool could send to an address in this setting, each with a flag.

        The flag is False for a secret that this level has or inherits, which can be replaced here. It is True for a
        secret of a narrower or overlapping level, which cannot.
        """
        if setting.secret or not _is_free_text(setting.schema):
            return []
        companions, found = self._companions(setting.key), set()
        for stored in self.config.values.setting_ids(self.operation.source):
            other, owner, agent = companions.get((stored.class_name, stored.key)), stored.owner, stored.agent
            is_disjoint = any(
                mine and theirs and mine != theirs for mine, theirs in ((self.owner, owner), (self.agent, agent))
            )
            if not other or is_disjoint:
                continue
            if other.secret or (stored.key != setting.key and stored in self._references(stored.key)):
                found.add((other.key, owner not in (None, self.owner) or agent not in (None, self.agent)))
        found |= {(each.key, False) for each in companions.values() if each.secret and self._has_default(each.key)}
        return sorted(found)

    def _has_default(self, key: str) -> bool:
        classes = (cls for each in (self.operation, *self.siblings) for cls in each.settings)
        declared = (cls.model_fields[key] for cls in classes if key in cls.model_fields)
        return any(not each.is_required() and each.get_default(call_default_factory=True) for each in declared)

    def _require_unlocked(self, keys: Collection[str]) -> list[Setting]:
        chosen = [setting for key, setting in self._describe(self.operation).items() if key in keys]
        for setting in filter(self.is_locked, chosen):
            raise Forbidden(
                f"{setting.label} says what the server's machine may be asked for. {self._how_to_change(setting)}"
            )
        return chosen

    def _how_to_change(self, setting: Setting) -> str:
        return f"Change it on the server: sayso settings set {self.operation.full_name} {setting.key}"

    def check_set(self, values: Mapping[str, Json]) -> None:
        """Raise Forbidden unless each free text that is used with a secret comes with that secret."""
        if any(isinstance(value, Mapping) for value in values.values()):
            raise Forbidden("Over HTTP, a setting cannot refer to a secret or a variable. Use `sayso settings set`.")
        for setting in self._require_unlocked(values):
            for key, elsewhere in self.secrets_beside(setting):
                why = f"{setting.label} could change where the secret {key!r} is sent"
                if elsewhere:
                    raise Forbidden(f"{why} for another owner or agent. {self._how_to_change(setting)}")
                if key not in values:
                    raise Forbidden(f"{why}, so enter that secret again with it.")

    def check_unset(self, key: str) -> None:
        """Raise Forbidden if removing this secret would send an inherited one to an address set at this level."""
        for setting in self._require_unlocked([key]):
            stored = self.config.values.settings_for(self.operation.source, self.owner, self.agent)
            here = {
                (each.class_name, each.key) for each in stored if (each.owner, each.agent) == (self.owner, self.agent)
            }
            texts = [
                each.label
                for place, each in self._companions(key).items()
                if place in here and not each.secret and each.key != key and _is_free_text(each.schema)
            ]
            if (
                texts
                and (setting.secret or self._references(key))
                and (self.owner or self.agent or self._has_default(key))
            ):
                raise Forbidden(f"Reset {', '.join(texts)} first: it would be used with an inherited secret.")

    def _references(self, key: str) -> set[SettingId]:
        """Return the levels at which this key refers to a secret or a variable."""
        return self.config.values.references_of(self.operation.source, key)
