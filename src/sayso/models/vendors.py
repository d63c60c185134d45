"""Where each vendor's service is, and the variables that its own SDK reads."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Vendor:
    """A provider's default address, and how requests to it are authenticated."""

    address: str
    address_variable: str
    key_variables: tuple[str, ...]
    """The environment variables for the key. The first that is set is used."""
    needs_key: bool = True
    """Whether a key is required at the vendor's own address. No other address requires a key."""
    key_header: str = "Authorization"
    key_prefix: str = "Bearer "
    versions: tuple[str, ...] = ("",)
    """The API versions that an address may end in. If it ends in none, the first is appended."""


OPENAI = Vendor(
    address="https://api.openai.com/v1",
    address_variable="OPENAI_BASE_URL",
    key_variables=("OPENAI_API_KEY",),
)
ANTHROPIC = Vendor(
    address="https://api.anthropic.com",
    address_variable="ANTHROPIC_BASE_URL",
    key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    versions=("/v1",),
)
GOOGLE = Vendor(
    address="https://generativelanguage.googleapis.com",
    address_variable="GOOGLE_GEMINI_BASE_URL",
    key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
    key_header="x-goog-api-key",
    key_prefix="",
    versions=("/v1", "/v1beta", "/v1alpha"),
)
OLLAMA = Vendor(
    address="http://127.0.0.1:11434",
    address_variable="OLLAMA_HOST",
    key_variables=("OLLAMA_API_KEY",),
    needs_key=False,
    versions=("/api",),
)
AZURE_DOMAINS = (".azure.com", ".azure.us", ".azure.cn", ".api.cognitive.microsoft.com")
OPENAI_DOMAINS = ("api.openai.com", ".openai.azure.com", ".openai.azure.us", ".cognitiveservices.azure.com")
"""Where OpenAI's own Chat Completions runs. Other hosts of Azure's also serve other vendors' models."""
VENDORS = (OPENAI, ANTHROPIC, GOOGLE, OLLAMA)
