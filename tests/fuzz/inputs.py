"""What the three harnesses share. Each makes a valid input by throwing dice, and then damages it."""

import io
import random
import re

MARKS = [*"\"'\\,;|\t\n\r\0 []{}():.#*-=<>&!%/019AaB", "\r\n", "\u2028", "\ufeff", "İ", "ß", "²", "٣", "肺"]
STRETCH = 40_000


class Dice(random.Random):
    """Draws from a fuzzer's bytes while they last, so that changing a byte changes one decision."""

    def __init__(self, data):
        super().__init__(0)
        self._data = io.BytesIO(data)

    def getrandbits(self, k):
        data = self._data.read((k + 7) // 8)
        return int.from_bytes(data, "little") % (1 << k) if data else super().getrandbits(k)

    def random(self):
        return self.getrandbits(8) / 256


def damage(dice, text, pieces):
    """Cut, insert and move bits of `text`. Now and then repeat one, which shows time that is not linear."""
    words = re.findall(r"\w+|.", text, re.S)
    for _ in range(dice.randint(1, 5)):
        at, other = (dice.randint(0, len(words)) for _ in range(2))
        moved, noise = words[other : other + dice.randrange(12)], dice.randbytes(2).decode(errors="ignore")
        new = dice.choice([[], [dice.choice(MARKS)], [dice.choice(pieces)], moved, [noise]])
        words[at : at + dice.choice([0, 0, 0, 1, 1, 2, 9])] = new
    if dice.random() > 0.97:
        near = words[at : at + dice.randint(1, 8)]
        part = "".join(dice.choice([near, dice.choices(MARKS + pieces, k=dice.randint(1, 3))])) or " "
        words.insert(at, part * (STRETCH // len(part)))
    return "".join(words)


def assert_one_line(error):
    """Also that no slip of ours is dressed up as the file's fault."""
    message, cause = str(error), getattr(error, "__cause__", None)
    assert len(message.splitlines()) == 1 and len(message) < 1000, message[:1000]
    assert not isinstance(cause, LookupError | TypeError | AttributeError | AssertionError), message
