"""The marks between which models think. Local and remote generators go by this one list."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Marks:
    """A thought is written as `opens`, `heading`, its text, `lead`, `closes` and `gap`; then the reply."""

    opens: str
    closes: str
    heading: str = ""
    lead: str = ""
    gap: str = ""
    always_closes: bool = False
    """Whether `closes` starts every reply, also one with no thought before it."""

    @property
    def closing(self) -> str:
        return self.lead + self.closes + self.gap


def _on_own_lines(opens: str, closes: str) -> Marks:
    return Marks(opens, closes, heading="\n", lead="\n", gap="\n\n")


_TAGS = ("seed:think", "mm:think", "ifm|think", "think:opensource", "thinking", "thought", "reasoning")
THINK = _on_own_lines("<think>", "</think>")
MARKS = (
    THINK,
    *(_on_own_lines(f"<{tag}>", f"</{tag}>") for tag in _TAGS),
    Marks("<|START_THINKING|>", "<|END_THINKING|>"),  # Cohere
    _on_own_lines("<|begin_of_thought|>", "<|end_of_thought|>"),
    Marks("[THINK]", "[/THINK]"),  # Magistral
    Marks("<|channel>", "<channel|>", heading="thought\n"),  # Gemma 4
    Marks("<unused94>", "<unused95>", heading="thought\n"),  # MedGemma
    Marks("\u25c1think\u25b7", "\u25c1/think\u25b7"),  # Kimi
    Marks(  # gpt-oss
        "<|channel|>analysis",
        "<|channel|>final<|message|>",
        heading="<|message|>",
        lead="<|end|><|start|>assistant",
        always_closes=True,
    ),
)
