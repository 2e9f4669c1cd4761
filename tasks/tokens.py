"""Token estimates without a tokenizer, and the token limit of a response."""

import string

TYPICAL_SHARE = 0.73
"""Real token counts as a share of `estimate_tokens`: 0.71 to 0.76 for four open tokenizers on RRv2 dev's prose."""

# Each byte's class: a lower-case letter, a capital, a digit, a space, or anything else.
_KNOWN = {" ": " "} | dict.fromkeys(string.ascii_lowercase, "a")
_KNOWN |= dict.fromkeys(string.ascii_uppercase, "A") | dict.fromkeys(string.digits, "0")
_CLASSES = "".join(_KNOWN.get(chr(byte), ".") for byte in range(256)).encode()

# One token for each mark, digit and capital, each word, each five letters, and each space that cannot merge.
_TOKENS = (b".", b"0", b"A", b" a", b".a", b"0a", b"aaaaa", b" 0", b"  ")


def estimate_tokens(text: str) -> int:
    """Estimate a text's tokens, erring above what common tokenizers give for English prose, numbers and marks."""
    shape = f" {text}".encode(errors="replace").translate(_CLASSES)
    return sum(map(shape.count, _TOKENS))


def get_response_tokens(answer_tokens: int, line_count: int) -> int:
    """Return the tokens that a response needs: its answer, 128 for surrounding prose, and 4 per line for markup."""
    return answer_tokens + 128 + 4 * line_count


def get_token_limit(response_tokens: int, question_tokens: int) -> int:
    """Return a token limit that also allows quoting the question.

    It is rounded up to three significant bits, since back ends batch only requests with equal limits.

    >>> get_token_limit(100, 30)
    160
    """
    tokens = response_tokens + question_tokens
    step = 1 << max(tokens.bit_length() - 3, 0)
    return -(-tokens // step) * step
