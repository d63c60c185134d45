"""Language models, named `provider:model`. Each wire format has a file of its own."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from sayso.core.errors import ConfigError, nearest
from sayso.core.messages import Model
from sayso.models.vendors import VENDORS

__all__ = ["KEY_VARIABLES", "PROVIDERS", "open_model", "provider_of"]


def _built_in(module: str, name: str) -> Callable[..., Model]:
    def factory(model: str, **keywords: Any) -> Model:
        opened: Model = getattr(import_module(f"{__name__}.{module}"), name)(model, **keywords)
        return opened

    return factory


PROVIDERS: dict[str, Callable[..., Model]] = {
    "openai": _built_in("responses", "Responses"),
    "openai-chat": _built_in("chat", "Chat"),
    "anthropic": _built_in("anthropic", "Anthropic"),
    "gemini": _built_in("gemini", "Gemini"),
    "ollama": _built_in("ollama", "Ollama"),
    "local": _built_in("local", "Local"),
}
"""A factory for each prefix. It gets the name after the colon, and the four keywords of `open_model`."""

KEY_VARIABLES: tuple[str, ...] = tuple(name for vendor in VENDORS for name in vendor.key_variables)
"""The environment variables that hold the vendors' keys."""


def open_model(
    spec: str,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
    options: Mapping[str, Any] | None = None,
) -> Model:
    """Return the model that `provider:model` names. Nothing is contacted and no key is needed until the first request.

    `options` are extra fields of each request, such as `temperature`. The option `timeout` is each request's deadline.
    """
    factory, model = provider_of(spec)
    return factory(model, base_url=base_url, api_key=api_key, headers=headers, options=options)


def provider_of(spec: str) -> tuple[Callable[..., Model], str]:
    """Return the provider's factory and the name after the colon, without importing an adapter. Raises ConfigError."""
    prefix, colon, model = (part.strip() for part in spec.partition(":"))
    known = ", ".join(PROVIDERS)
    if (factory := PROVIDERS.get(prefix.lower())) is None:
        problem = f"names the unknown provider {prefix!r}" if colon else "names no provider"
        hint = nearest(prefix.lower(), PROVIDERS)
        raise ConfigError(f"The model {spec!r} {problem}. Write PROVIDER:MODEL, with one of {known}.{hint}")
    if not model:
        raise ConfigError(f"{spec!r} names a provider but no model. Write {prefix}:MODEL.")
    return factory, model
