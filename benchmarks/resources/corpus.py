"""The text that the spout emits, and the word counts that follow from it."""

from collections import Counter

# Ten words each. The squares give the words different frequencies, so a mix-up shows in the counts.
SENTENCES = [" ".join(f"word{(row * row + n) % 97}" for n in range(10)) for row in range(100)]


def sentence(number: int) -> str:
    return SENTENCES[number % len(SENTENCES)]


def word_counts(emitted: int) -> Counter[str]:
    """Count the words in the first `emitted` sentences."""
    rounds, rest = divmod(emitted, len(SENTENCES))
    counts: Counter[str] = Counter()
    for number, each in enumerate(SENTENCES):
        for word in each.split():
            counts[word] += rounds + (number < rest)
    return +counts
