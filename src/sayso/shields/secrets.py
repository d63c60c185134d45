"""The shield for credentials that Sayso was never told about."""

import re

from sayso.shields.flat_text import KEY_END
from sayso.shields.options import EVERY_STAGE, Strings
from sayso.shields.scanning import Detector, Scanner

_VENDOR_KEYS = (
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b",  # AWS
    r"gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{40,}|glpat-[\w-]{20,}",
    r"sk-(?:ant|proj|svcacct|admin|or)-[\w-]{20,}|sk-[A-Za-z0-9]{32,}",  # model providers
    r"gsk_[A-Za-z0-9]{40,}|xai-[A-Za-z0-9]{40,}|hf_[A-Za-z0-9]{30,}",
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9+/]{24,}",  # Stripe
    r"xox[abeprs]-[A-Za-z0-9-]{20,}|xapp-\d-[A-Za-z0-9-]{20,}|hooks\.slack\.com/services/T\w+/B\w+/\w{20,}",
    r"AIza[\w-]{35,}|ya29\.[\w.-]{30,}|GOCSPX-[\w-]{24,}",  # Google
    r"npm_[A-Za-z0-9]{36,}|pypi-Ag[\w-]{50,}|dckr_pat_[\w-]{20,}",
    r"SG\.[\w-]{20,}\.[\w-]{40,}|shp(?:at|ss|ca)_[a-f0-9]{32}|do[opr]_v1_[a-f0-9]{64}|hvs\.[\w-]{24,}",
    r"AGE-SECRET-KEY-1[A-Z0-9]{50,}",
)
_PASSWORD = r"pass(?:word|wd|phrase)|\bpwd"
_TOKEN = (
    r"secret|(?:api|access|secret|private|account|signing|encryption|sayso)[_ -]?key"
    r"|(?:api|access|auth|refresh|session|bearer|bot|github|slack)[_ -]?token"
)
_NAME = rf"(?i:{_PASSWORD}|{_TOKEN})"
_PLACEHOLDER = re.compile(r"^[$<{\[%(*]|\*{3}|xxx|\.\.\.|your[_ -]|example|redacted|placeholder|^pass(word)?$", re.I)
_CODE = re.compile(r"[A-Za-z_][\w.]*[(\[]|[A-Za-z_]+(\.[A-Za-z_]+)+\W*$")


def _is_not_placeholder(value: str) -> bool:
    return not _PLACEHOLDER.search(value[:200])


def _looks_random(value: str) -> bool:
    """True for the value in `password: s3cr3t-9x`; false for `password: required` or `password = read(name)`."""
    return (
        _is_not_placeholder(value) and not _CODE.match(value[:200]) and not re.fullmatch(r"[A-Za-z_ .,;:)'`-]*", value)
    )


_DETECTORS = (
    Detector(  # with no closing line, as in a preview, it takes the lines that look like a key
        "private key",
        r"-----BEGIN [A-Z ]*PRIVATE KEY(?: BLOCK)?-----"
        r"(?:(?:[^-]|-[^-])*-----END [A-Z ]*-----|(?:(?:\s|\\[nr])+[A-Za-z0-9+/=]{16,})+)",
    ),
    Detector("API key", rf"(?:^|[^A-Za-z0-9]|%[0-9A-F]{{2}})(?P<value>{'|'.join(_VENDOR_KEYS)})"),
    Detector("token", r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*"),
    Detector("token", r"(?i:\bbearer) +(?P<value>[\w.~+/-]{20,}=*)", _looks_random),
    Detector(
        "token", rf"(?i:authorization[\"' ]*(?:[:=]|{KEY_END})[\"' ]*(?:basic|token)) +(?P<value>[\w+/-]{{8,}}=*)"
    ),
    Detector("password", r"://[^\s:/@]*:(?P<value>[^\s/\"']+)@[\w\[]", _is_not_placeholder),
    Detector("password", rf"(?i:{_PASSWORD}){KEY_END}(?P<value>[^\n]{{6,}})", _is_not_placeholder),
    Detector(
        "password", rf"(?i:{_PASSWORD})[\"' ]*[:=] *[\"'] ?(?P<value>[^\s\"'][^\n\"']{{5,}})[\"']", _is_not_placeholder
    ),
    Detector("secret", rf"{_NAME}(?:[\"' ]*[:=][\t\"' ]*|{KEY_END})(?P<value>[^\s\"']{{8,}})", _looks_random),
)


class SecretPatterns(Scanner):
    """Looks for private keys, vendors' API keys, tokens and passwords. Redacts by default, but blocks arguments."""

    kind = "secrets"
    detectors = _DETECTORS

    def __init__(
        self, *, action: str | None = None, stages: Strings = EVERY_STAGE, waive: Strings = (), name: str | None = None
    ) -> None:
        super().__init__(action, stages, waive, name)
