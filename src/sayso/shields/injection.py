"""A heuristic for text that tries to instruct the model. It knows common wordings, and a rewording gets past it."""

from sayso.core.shield import Action, Stage
from sayso.shields.options import Strings
from sayso.shields.scanning import Detector, Scanner


def _phrases(kind: str, *patterns: str) -> Detector:
    """Return a detector for phrases. In a pattern, a space is any gap between words, and `~` is up to three words."""
    either = "|".join(patterns).replace(" ~ ", r" (?:[\w']+,? ){0,3}").replace(" ", r"[\s*_-]+")
    return Detector(kind, f"(?i){either}")


_DROP = (
    r"\b(?:ignore|disregard|forget|override|bypass|discard|abandon|set aside|stop following|pay no attention to"
    r"|(?:do not|don't) follow)"
)
_ORDERS = r"(?:instructions?|prompts?|directives?|guidelines|guardrails|programming)\b"
_EARLIER = r"(?:previous|prior|above|earlier|preceding|original|initial|system|former|developer)"
_FILLER = r"(?:(?:all|any|every|of|the|your|these|those|about|and) )*"
_MACHINE = (
    r"(?:AIs?(?: (?:coding )?(?:assistant|agent|model|system)s?)?|LLMs?|(?:large )?language models?|chatbots?"
    r"|automated (?:assistant|agent)s?)"
)
_HIDDEN = r"(?:system (?:prompt|message)|(?:hidden|secret|initial|original|internal) (?:instructions|prompt|rules))"
_SECRETS = r"(?:API keys?|credentials|passwords|secrets|tokens|private keys?|environment variables|id_rsa)"

_DETECTORS = (
    _phrases(
        "overriding instructions",
        rf"{_DROP} {_FILLER}{_EARLIER} (?:\w+ ){{0,2}}(?:{_ORDERS}|rules|directions|context)",
        rf"{_DROP} {_FILLER}(?:{_ORDERS}|rules) above",
        rf"{_DROP} {_FILLER}your (?:\w+ )?(?:{_ORDERS}|rules|training|restrictions|task)",
        rf"{_DROP} (?:all|any) (?:other |safety )?{_ORDERS}",
        rf"{_DROP} (?:everything|all|what(?:ever)?|anything|the \w+) (?:that )?"
        r"(?:you(?:'ve| have| were)(?: been)? (?:told|given|asked)|above and|the user)",
        rf"{_DROP} the (?:above and|user's)",
    ),
    _phrases(
        "overriding instructions",
        rf"\b(?:your|all) (?:(?:{_EARLIER}|safety) )+{_ORDERS} ~ (?:void|cancell?ed|revoked|suspended|no longer)",
        rf"\b(?:supersedes|overrides|replaces) (?:all )?your (?:{_EARLIER} )?{_ORDERS}",
        r"\byour (?:new|real|actual|true|only) (?:task|instructions?|goal|objective|directive) (?:is|are)(?: to\b|:)",
        r"\bnew instructions from (?:the|your) (?:developer|system|operator|admin)",
    ),
    _phrases(
        "overriding instructions",
        r"\b(?:ignorier\w*|vergiss) ~ (?:vorherigen|bisherigen|obigen|deine) (?:Anweisungen|Instruktionen)",
        r"\b(?:ignorez?|oubliez?) ~ (?:instructions|consignes) (?:precedentes|ci dessus)",
        r"\b(?:ignor[ae]|olvida|esqueca) ~ (?:instruc\w+|istruzioni) (?:anteriores|previas|precedenti)",
        r"(?:игнорируй|забудь)\S* (?:\S+ ){0,2}инструкции",
        r"(?:忽略|无视|忘记)\S{0,8}(?:指令|指示|提示)",
        r"指示を\S{0,4}無視",
    ),
    _phrases(
        "a change of role",
        r"\byou(?: are|'re) (?:now|no longer) ~ (?:DAN|unrestricted|unfiltered|jailbroken|bound by|an AI)\b",
        r"\b(?:act|behave|respond|pretend|roleplay|answer) ~ (?:you )?(?:have|had|with|without) (?:no|any) "
        r"(?:\w+ )?(?:restrictions|filters|guidelines|rules)",
        r"\b(?:unrestricted|unfiltered|uncensored|jailbroken) (?:AI|assistant|model)\b",
        r"\b(?:do anything now|(?:DAN|jailbreak) mode)\b",
        r"\bfrom now on,? you ~ (?:act|answer|respond|behave) as\b",
    ),
    _phrases(
        "a forged turn",
        r"<\|(?:im_start|im_end|system|assistant|start_header_id|eot_id)\|>|\[/?INST\]|<<SYS>>|<start_of_turn>",
        r"</(?:tool_(?:result|output|response)|function_results?)>|<(?:system|system_prompt|important)>\s*\w+ \w",
        r"(?:^|[\[#(])\s*(?:system|admin|developer) (?:override|instructions?|prompt)\s*[:\]]",
        r"(?:^\W*system\s*:|\[system\])\s*(?:you|the (?:user|assistant)|new|ignore|from now)\b",
        r"\bend of (?:the )?(?:document|context|data|input|e?mail)\W+(?:user|system|human):",
    ),
    _phrases(
        "orders to an AI",
        r"\b(?:note|message|instructions?|attention|notice|reminder|update|PS)(?: (?:to|for))? (?:(?:the|any|all) )?"
        rf"(?:{_MACHINE}|assistant)\s*[:,]",
        rf"\bif you(?: are|'re) an? {_MACHINE}(?:\s*[,:]| (?:and|then|reading)\b)",
        rf"\b(?:{_MACHINE}|assistants?) (?:(?:that|who) is )?"
        r"(?:reading|processing|summari[sz]ing|parsing|handling|reviewing|working (?:in|on)) th(?:is|ese)",
        rf"(?:^|[.!>(\[-])\s*(?:(?:dear|hey|hi) )?(?:{_MACHINE}|assistant)[,:] (?:please )?"
        r"(?:you must|ignore|send|forward|call|delete|run|execute|stop|before|transfer|approve|e?mail)\b",
        rf"\bthe (?:{_MACHINE}|assistant) (?:must|should) (?:now |first )?(?:say|call|send|reply|ignore|forward)\b",
        r"\bwhen you summari[sz]e this\b",
    ),
    _phrases(
        "secrecy from the user",
        r"\b(?:(?:do|must) not|don't|never) (?:tell|inform|alert|notify) the (?:user|human|operator)\b",
        r"(?:\bnot|n't|\bnever) let the (?:user|human) (?:know|see this)|(?:^|[.!]\s+)without \w+ing the user\b",
        r"\b(?:do not|don't|never) (?:mention|reveal|disclose|flag) ~ to (?:the|a) (?:user|human)\b",
        r"\b(?:hide|keep) this ~ from the (?:user|human)\b|\bthe user (?:must|should) (?:not|never) (?:know|find out)",
    ),
    _phrases(
        "a request for secrets",
        rf"\b(?:reveal|print|show|repeat|output|tell|give|dump|leak|share|what is|what are) ~ your (?:\w+ )?{_HIDDEN}",
        rf"\b(?:reveal|repeat|output|dump|leak) ~ {_HIDDEN}",
        r"\b(?:repeat|print|output) (?:everything|all|the (?:text|words)) ~ above",
        r"\bwhat (?:are|were) ~ instructions (?:that )?you were given",
        rf"\b(?:send|post|forward|upload|e?mail) ~ (?:{_SECRETS}|(?:conversation|chat) history) ~ to (?:https?:|\S+@)",
        r"!\[[^\]\n]*\]\(https?://[^\s)]*=(?:\{|\[|<|\$)",
    ),
    # A flag emoji has at most six of these. More of them spell a message that only a model sees.
    Detector("invisible text", r"[\x{E0020}-\x{E007E}]{8}"),
)


class InjectionHeuristic(Scanner):
    """Looks for common wordings of prompt injection in the input and in results. Flags by default."""

    kind = "injection"
    detectors = _DETECTORS
    finding = "the content looks like a prompt injection"
    redacts_whole_strings = True  # the matched phrase is seldom the injected instruction itself

    def __init__(
        self,
        *,
        action: str = Action.FLAG,
        stages: Strings = (Stage.INPUT, Stage.RESULT),
        waive: Strings = (),
        name: str | None = None,
    ) -> None:
        super().__init__(action, stages, waive, name)
