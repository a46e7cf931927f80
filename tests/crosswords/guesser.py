"""A scripted source of token probabilities, for `Server.predict`."""

import math
import re
from collections import Counter

from tests.samples import CLUES, WORDS

KNOWN = {clue: {word: 0.9} for clue, word in zip(CLUES, WORDS.values(), strict=True)}


def guesser(answers):
    """Return a function that lists the next tokens of a prompt, with their log probabilities.

    `answers` maps each clue to its answers and their probabilities. A token is up to two letters.
    """

    def predict(prompt):
        clue, begun = re.fullmatch(r"(.*) \(\d+\):(.*)", prompt.rpartition("\n")[2]).groups()
        spelled = {f" {answer}": share for answer, share in answers.get(clue, {}).items()}
        following = Counter()
        for text, share in spelled.items():
            if text.startswith(begun):
                rest = text[len(begun) :]
                following[re.match(r"\W?\w{0,2}", rest)[0] or "\n"] += share
        total = sum(following.values()) / 0.98 if begun else 1
        listed = [(token, math.log(share / total)) for token, share in following.most_common()]
        return listed or [("?", -5.0)]

    return predict
