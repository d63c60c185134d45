"""Listing the rules in force, and changing the stored ones."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from sayso.core.errors import ConfigError, nearest
from sayso.core.json import JsonObject
from sayso.core.operation import Operation
from sayso.core.values import Severity
from sayso.policy import GRANTABLE, Policy, Rule
from sayso.project import Project
from sayso.runtime.config import STORED
from sayso.services.principal import Principal
from sayso.services.tools import LONGEST_NAME
from sayso.store.repositories.versions import ABSENT, versions_of

_NAMING_KEYS = ("source", "operation", "match")
_WAIVERS = {
    "requires_approval": False,
    "idempotent": True,
    "untrusted": False,
    "after_untrusted": "allow",
    "repeats": "allow",
    "errors": "certain",
}
"""The value with which each of these keys loosens policy."""


@dataclass(frozen=True, kw_only=True)
class RuleView:
    """A rule in force."""

    id: str | None
    """Only a stored rule has an id and a version."""
    version: str | None
    label: str
    rule: JsonObject
    origin: str
    stored: bool
    """True if the rule can be changed here. The other rules are in `sayso.toml`."""
    matches: int
    """How many tools the rule applies to."""
    source_down: bool
    """True if the rule's source cannot be listed now, so that `matches` and `fault` are not known."""
    fault: str | None
    """Why the rule denies every call of a tool: one of its expressions does not fit that tool."""


@dataclass(frozen=True)
class PolicyView:
    version: str
    rules: list[RuleView]


@dataclass(frozen=True)
class Amendment:
    """What `amend` stored."""

    rule: Rule
    kept: dict[str, Any]
    """The keys that were carried over from the rule that was stored before."""
    dropped: dict[str, Any]
    """The earlier rule's keys and values that no longer hold."""


def keys_of(rule: Rule) -> dict[str, Any]:
    """Return what a rule says, without the keys that name its tools."""
    return {key: getattr(rule, key) for key in rule.model_dump(exclude_defaults=True) if key not in _NAMING_KEYS}


async def in_force(project: Project, principal: Principal, source: str | None = None) -> list[Rule]:
    """Return the rules of `sayso.toml` and of the store, perhaps only those for one source."""
    principal.require_admin()
    return [rule for rule in (await project.runtime.catalog.config()).policy.rules if source in (None, rule.source)]


async def get_policy(project: Project, principal: Principal) -> PolicyView:
    """Describe each rule in force, in order of label."""
    principal.require_admin()
    versions, admin = await _versions(project), project.runtime.admin
    toolbox = await admin.atools()
    written: list[tuple[str | None, Rule]] = [
        (None, rule) for rule in toolbox.config.policy.rules if rule.origin != STORED
    ]
    written += (await admin.astored_rules()).items()
    patterns = ({(rule.label, rule.match) for rule in tool.ruling.matching} for tool in toolbox.tools.values())
    matches = Counter(chain.from_iterable(patterns))
    faulty = [tool.operation for tool in toolbox.tools.values() if tool.ruling.fault]
    rules = [
        RuleView(
            id=rule_id,
            version=rule_id and versions.get(rule_id, ABSENT),
            label=rule.label,
            rule=rule.model_dump(mode="json", exclude_defaults=True),
            origin=rule.origin,
            stored=rule.origin == STORED,
            matches=matches[rule.label, rule.match],
            source_down=rule.source in toolbox.down,
            fault=_fault_of(rule, faulty),
        )
        for rule_id, rule in sorted(written, key=lambda each: each[1].label)
    ]
    return PolicyView(toolbox.config.policy.version, rules)


async def _versions(project: Project) -> dict[str, str]:
    """Return each stored rule's version by id. Read this before the rules, so that it is never newer than they are."""
    return await project.runtime.store.aread(partial(versions_of, kind="rule"))


def _fault_of(rule: Rule, operations: list[Operation]) -> str | None:
    """Return why the rule does not fit one of these tools. A ruling names only one faulty rule, so try it alone."""
    faults = (Policy([rule]).ruling(operation).fault for operation in operations)
    return next((fault.reason for fault in faults if fault), None)


def require_valid_target(project: Project, principal: Principal, rule: Rule) -> None:
    """Raise ConfigError unless the rule names a source and a plausible pattern.

    The command line may name any source, because an application that shares the store can declare its own in code.
    """
    if not principal.at_command_line and rule.source not in (names := project.runtime.catalog.names):
        raise ConfigError(f"There is no source {rule.source[:100]!r}.{nearest(rule.source, names)}")
    if len(rule.operation) > LONGEST_NAME or not rule.operation.isprintable():
        raise ConfigError(f"A rule's operation is one line of up to {LONGEST_NAME} characters.")


async def add(project: Project, principal: Principal, rule: Rule) -> str:
    """Store one more rule, and return its id. The other rules for the same tools stay in force."""
    principal.require_admin()
    require_valid_target(project, principal, rule)
    if not keys_of(rule):
        raise ConfigError("This rule says nothing, so it was not saved. Give it a severity, a condition or a limit.")
    return await project.runtime.admin.aadd_rule(rule, by=principal.name)


async def put(
    project: Project, principal: Principal, rule: Rule, *, rule_id: str | None = None, version: str | None = None
) -> None:
    """Store a rule in place of the one with this id, or else of the only one with the same source and pattern."""
    principal.require_admin()
    require_valid_target(project, principal, rule)
    await project.runtime.admin.aset_rule(rule, by=principal.name, rule_id=rule_id, version=version)


async def amend(
    project: Project,
    principal: Principal,
    source: str,
    pattern: str,
    keys: Mapping[str, Any],
    *,
    rule_id: str | None = None,
    keep: bool = True,
) -> Amendment:
    """Store a rule with these keys. With `keep`, it also gets what the stored rule for the pattern says besides.

    Raises Conflict if someone changes the stored rule meanwhile, so that their restriction is not lost.
    """
    principal.require_admin()
    versions = await _versions(project)
    old_id, old = await project.runtime.admin.astored_rule(source, pattern, rule_id) or (None, None)
    kept = _carried_over(old, keys) if old and keep else {}
    rule = Rule(source=source, operation=pattern, **kept, **keys, origin=STORED)
    await put(project, principal, rule, rule_id=old_id, version=versions.get(old_id or "", ABSENT))
    said = keys_of(rule)
    dropped = {key: value for key, value in keys_of(old).items() if said.get(key) != value} if old else {}
    return Amendment(rule, kept, dropped)


def _carried_over(old: Rule, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keys of the old rule that the new one does not mention.

    Under another severity only the restrictions are kept, since grants and waivers were made for the old severity.
    """
    kept = {key: value for key, value in keys_of(old).items() if key not in given}
    if "severity" not in given or (severity := Severity(given["severity"])) is old.severity:
        return kept
    grants = kept.pop("tier_grants", None)
    if grants is not None and (old.severity is None or set(grants) != GRANTABLE[old.severity]):
        kept["tier_grants"] = tuple(tier for tier in grants if tier in GRANTABLE[severity])
    return {key: value for key, value in kept.items() if key not in _WAIVERS or value != _WAIVERS[key]}


async def remove(
    project: Project,
    principal: Principal,
    source: str,
    pattern: str,
    *,
    rule_id: str | None = None,
    version: str | None = None,
) -> Rule:
    """Remove the stored rule for a source and pattern, and return it. If there are several, `rule_id` names one."""
    principal.require_admin()
    return await project.runtime.admin.aunset_rule(source, pattern, by=principal.name, rule_id=rule_id, version=version)


async def remove_named(project: Project, principal: Principal, name: str, version: str | None = None) -> Rule:
    """`remove`, for a rule that is named by its id or by its label `source.pattern`."""
    principal.require_admin()
    if rule := (await project.runtime.admin.astored_rules()).get(name):
        return await remove(project, principal, rule.source, rule.operation, rule_id=name, version=version)
    source, _, pattern = name.partition(".")
    return await remove(project, principal, source, pattern, version=version)
