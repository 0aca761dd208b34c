"""Guesses at a sequence's next tokens, looked up in its own earlier text.

A step samples after every guessed token, with the random number that belongs to that position, and a
guess stands only if it is the token that was drawn. Guessing therefore changes speed, never output.
"""

MATCHES = ((8, 8), (4, 4), (2, 1))
"""(tokens matched, tokens guessed): a longer match earns a longer guess."""


class Drafter:
    def __init__(self) -> None:
        self._text = ""  # a character for each token, for the speed of str.rfind

    def guess(self, tokens: list[int], most: int) -> list[int]:
        self._text = text = self._text + "".join(map(chr, tokens[len(self._text) :]))
        for matched, guessed in MATCHES:
            at = text.rfind(text[-matched:], 0, -1)
            if at >= 0:
                return tokens[at + matched : at + matched + min(guessed, most)]
        return []
