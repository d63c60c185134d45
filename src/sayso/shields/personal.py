"""The shield for personal data that has a recognisable form."""

import re
from collections import defaultdict
from functools import cache, partial

from sayso.core.errors import ConfigError
from sayso.core.values import LenientEnum
from sayso.shields.flat_text import KEY_END
from sayso.shields.options import EVERY_STAGE, Strings
from sayso.shields.scanning import Detector, Scanner
from sayso.shields.screening import as_tuple


class PersonalDataKind(LenientEnum):
    """What `PersonalData` can find."""

    EMAIL = "email"
    PHONE = "phone"
    CARD = "card"
    IBAN = "iban"
    SSN = "ssn"
    IP = "ip"


# Not in the middle of a word, and not the digits after a decimal point.
_START = r"(?:^|[^0-9A-Za-z.]|(?:^|[^0-9])\.)"
_END = r"(?:$|[^0-9A-Za-z])"
_LABEL_END = rf"(?:[\"' .:=#]+|{KEY_END})"
# The prefixes and lengths that card networks issue. python-stdnum has only the check digit.
_ISSUED = re.compile(r"4\d{12}(\d{3}){0,2}|(5[0-8]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|(35|6\d)\d{14}(\d{3})?")
_LETTERS = r"\p{Latin}\p{Greek}\p{Cyrillic}"  # scripts without spaces would lose the words around an address
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"

_digits = partial(re.compile(r"\D").sub, "")


def _is_card(text: str) -> bool:
    from stdnum import luhn

    digits = _digits(text)
    return bool(_ISSUED.fullmatch(digits)) and luhn.is_valid(digits)


@cache
def _iban_detector() -> Detector:
    """Return the detector of IBANs. It knows each country's length, so a match stops before the next word."""
    from stdnum import iban, numdb

    registry, by_length = numdb.get("iban"), defaultdict(list)
    for _, country, _, properties, _ in registry.prefixes:
        by_length[sum(map(int, re.findall(r"\d+", properties["bban"])))].append(country)  # "8!n10!n" is 18 long
    either = "|".join(
        rf"(?:{'|'.join(countries)})\d\d(?:[ -]?[A-Z0-9]){{{length}}}" for length, countries in by_length.items()
    )
    # A country's own checks need a list of its banks, and an account at a new bank is personal data too.
    return Detector(*_standalone("iban", f"(?i:{either})"), partial(iban.is_valid, check_country=False))


def _is_phone(text: str) -> bool:
    return 7 <= len(_digits(text)) <= 15 and not re.fullmatch(r"\+\d+\.\d+|\d{4}-\d\d-\d\d.*", text)


def _is_ssn(text: str) -> bool:
    return not re.match(r"000|666|9|...00|.{5}0000", _digits(text))


def _is_email(text: str) -> bool:
    return not text.startswith("git@") and not text.lower().endswith((".png", ".jpg", ".jpeg", ".svg", ".webp", ".gif"))


def _standalone(kind: str, pattern: str) -> tuple[str, str]:
    return kind, rf"{_START}(?P<value>{pattern}){_END}"


_EMAIL = Detector(
    "email", rf"[{_LETTERS}\d_][{_LETTERS}\d_.%+'-]*(?:@|%40)(?:[{_LETTERS}\d-]+\.)+[{_LETTERS}]{{2,}}", _is_email
)
_NUMBERS = (
    Detector(*_standalone("card", r"[2-6]\d{3}(?:[ -]\d{4}){3}[ -]\d{3}"), _is_card),
    Detector(*_standalone("card", r"[2-6]\d{12,18}|3\d{3}[ .-]\d{6}[ .-]\d{4,5}"), _is_card),
    Detector(*_standalone("card", r"[2-6]\d{3}(?:[ .-]{1,3}\d{4}){3}"), _is_card, overlapping=True),
    Detector(*_standalone("ssn", r"\d{3}-\d\d-\d{4}"), _is_ssn),
    Detector("ssn", rf"(?i:ssn|social.security(?:.number)?){_LABEL_END}(?P<value>\d{{3}} ?\d\d ?\d{{4}})\b", _is_ssn),
    Detector(*_standalone("phone", r"\+[1-9](?:[ .()-]{0,2}\d){7,14}"), _is_phone),
    Detector(*_standalone("phone", r"(?:1[ .-])?(?:\([2-9]\d\d\) ?|[2-9]\d\d[.-])[2-9]\d\d[ .-]\d{4}")),
    Detector(*_standalone("phone", r"0[1-9]\d{1,3} \d{3,4} ?\d{3,4}|0[1-9](?:[ .]\d\d){4}"), _is_phone),
    Detector(
        "phone",
        rf"(?i:(?:phone|\btel|mobile|\bcell|\bfax)(?:.?(?:number|no))?(?: is)?|call (?:me|us) (?:at|on)){_LABEL_END}"
        r"(?P<value>\(?\d(?:[ ./()-]{0,2}\d){6,14})\b",
        _is_phone,
    ),
    Detector("ip", rf"{_START}(?P<value>{_OCTET}(?:\.{_OCTET}){{3}})(?:$|[^\w.]|\.(?:$|\D))"),
    Detector(
        *_standalone("ip", r"(?i:[23][0-9a-f]{3}(?:(?::[0-9a-f]{1,4}){7}|(?::[0-9a-f]{1,4})+:(?::[0-9a-f]{1,4})+))")
    ),
)


class PersonalData(Scanner):
    """Looks for e-mail addresses, phone, card and US social security numbers, and IBANs. IP addresses are opt-in.

    Redacts by default, but blocks arguments. It does not find names or postal addresses.
    """

    kind = "personal-data"

    def __init__(
        self,
        *,
        kinds: Strings = ("email", "phone", "card", "iban", "ssn"),
        action: str | None = None,
        stages: Strings = EVERY_STAGE,
        waive: Strings = (),
        name: str | None = None,
    ) -> None:
        super().__init__(action, stages, waive, name)
        chosen = {PersonalDataKind(kind) for kind in as_tuple(kinds)}
        if not chosen:
            raise ConfigError(f"The shield {self.name!r} has no kinds. Name some of {', '.join(PersonalDataKind)}.")
        ibans = [_iban_detector()] if PersonalDataKind.IBAN in chosen else []
        self.detectors = [detector for detector in (_EMAIL, *ibans, *_NUMBERS) if detector.kind in chosen]
