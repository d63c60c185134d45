"""The shield for personal data that has a recognisable form."""

import re
from functools import partial

from sayso.core.errors import ConfigError
from sayso.core.values import LenientEnum
from sayso.shields.flat import KEY_END
from sayso.shields.options import EVERY_STAGE, Words
from sayso.shields.scanning import Detector, Scanner
from sayso.shields.screening import listed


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
_ISSUED = re.compile(r"4\d{12}(\d{3}){0,2}|(5[0-8]|2[2-7])\d{14}|3[47]\d{13}|3[0689]\d{12}|(35|6\d)\d{14}(\d{3})?")
_IBAN_COUNTRIES = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
_IBAN = "|".join(
    rf"(?:{countries.replace(' ', '|')})\d\d(?:[ -]?[A-Z0-9]){{{length - 4}}}"
    for length, countries in _IBAN_COUNTRIES.items()
)
_LETTERS = r"\p{Latin}\p{Greek}\p{Cyrillic}"  # scripts without spaces would lose the words around an address
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"

_digits = partial(re.compile(r"\D").sub, "")
_DOUBLED = str.maketrans("0123456789", "0246813579")


def _card(text: str) -> bool:
    digits = _digits(text)
    return (
        bool(_ISSUED.fullmatch(digits)) and sum(map(int, digits[::-2] + digits[-2::-2].translate(_DOUBLED))) % 10 == 0
    )


def _iban(text: str) -> bool:
    return int("".join(str(int(character, 36)) for character in text[4:] + text[:4] if character.isalnum())) % 97 == 1


def _phone(text: str) -> bool:
    return 7 <= len(_digits(text)) <= 15 and not re.fullmatch(r"\+\d+\.\d+|\d{4}-\d\d-\d\d.*", text)


def _ssn(text: str) -> bool:
    return not re.match(r"000|666|9|...00|.{5}0000", _digits(text))


def _email(text: str) -> bool:
    return not text.startswith("git@") and not text.lower().endswith((".png", ".jpg", ".jpeg", ".svg", ".webp", ".gif"))


def _alone(kind: str, pattern: str) -> tuple[str, str]:
    return kind, rf"{_START}(?P<value>{pattern}){_END}"


_DETECTORS = (
    Detector(
        "email", rf"[{_LETTERS}\d_][{_LETTERS}\d_.%+'-]*(?:@|%40)(?:[{_LETTERS}\d-]+\.)+[{_LETTERS}]{{2,}}", _email
    ),
    Detector(*_alone("iban", f"(?i:{_IBAN})"), _iban),
    Detector(*_alone("card", r"[2-6]\d{3}(?:[ -]\d{4}){3}[ -]\d{3}"), _card),
    Detector(*_alone("card", r"[2-6]\d{12,18}|3\d{3}[ .-]\d{6}[ .-]\d{4,5}"), _card),
    Detector(*_alone("card", r"[2-6]\d{3}(?:[ .-]{1,3}\d{4}){3}"), _card, overlapping=True),
    Detector(*_alone("ssn", r"\d{3}-\d\d-\d{4}"), _ssn),
    Detector("ssn", rf"(?i:ssn|social.security(?:.number)?){_LABEL_END}(?P<value>\d{{3}} ?\d\d ?\d{{4}})\b", _ssn),
    Detector(*_alone("phone", r"\+[1-9](?:[ .()-]{0,2}\d){7,14}"), _phone),
    Detector(*_alone("phone", r"(?:1[ .-])?(?:\([2-9]\d\d\) ?|[2-9]\d\d[.-])[2-9]\d\d[ .-]\d{4}")),
    Detector(*_alone("phone", r"0[1-9]\d{1,3} \d{3,4} ?\d{3,4}|0[1-9](?:[ .]\d\d){4}"), _phone),
    Detector(
        "phone",
        rf"(?i:(?:phone|\btel|mobile|\bcell|\bfax)(?:.?(?:number|no))?(?: is)?|call (?:me|us) (?:at|on)){_LABEL_END}"
        r"(?P<value>\(?\d(?:[ ./()-]{0,2}\d){6,14})\b",
        _phone,
    ),
    Detector("ip", rf"{_START}(?P<value>{_OCTET}(?:\.{_OCTET}){{3}})(?:$|[^\w.]|\.(?:$|\D))"),
    Detector(*_alone("ip", r"(?i:[23][0-9a-f]{3}(?:(?::[0-9a-f]{1,4}){7}|(?::[0-9a-f]{1,4})+:(?::[0-9a-f]{1,4})+))")),
)


class PersonalData(Scanner):
    """Looks for e-mail addresses, phone, card and US social security numbers, and IBANs. IP addresses are opt-in.

    Redacts by default, but blocks arguments. It does not find names or postal addresses.
    """

    kind = "personal-data"

    def __init__(
        self,
        *,
        kinds: Words = ("email", "phone", "card", "iban", "ssn"),
        action: str | None = None,
        stages: Words = EVERY_STAGE,
        waive: Words = (),
        name: str | None = None,
    ) -> None:
        super().__init__(action, stages, waive, name)
        chosen = {PersonalDataKind(kind) for kind in listed(kinds)}
        if not chosen:
            raise ConfigError(f"The shield {self.name!r} has no kinds. Name some of {', '.join(PersonalDataKind)}.")
        self.detectors = [detector for detector in _DETECTORS if detector.kind in chosen]
