"""The strict parsers, which read only the syntax that the prompt requests.

`argeval export` copies these definitions into lm-eval, so they are plain Python 3.10 at
line length 88. A `read_*` function returns None if its text is not in its syntax. The
tolerant parsers reuse the other functions, so equal content gives equal results.
"""

import re
from collections.abc import Callable, Container, Iterable, Sequence
from functools import lru_cache
from itertools import chain

from harness_ext.metrics.documents import Answer, Document, Pairs, Passage, Tags
from harness_ext.metrics.reading import Reading

StrictReader = Callable[[str, Document, list[str]], Answer | None]
Copies = list[Sequence[int]]  # for each copied line, all lines with its text
Entries = list[tuple[str, str]]  # the review's and the reply's numbers
BEGIN_MARKER, END_MARKER = "|begin response|", "|end response|"
CONCLUSION = "So the answer should be:"
MAX_NOTES = 20
_NAME = r"(?:\w{1,9}:)?(?:think|thinking|thought|reasoning|scratchpad)"
_OPEN = rf"{_NAME}[>\]▷]|\|(?:begin_of|start)_{_NAME}\|>|\|channel(?:\|>analysis|>)"
_CLOSE = rf"/{_NAME}[>\]▷]|\|end(?:_of)?_{_NAME}\|>|\|channel\|>final<\|message\|>"
_TAG = re.compile(rf"[<\[◁](?!\d)(?i:(?P<open>{_OPEN})|{_CLOSE}|channel\|>)")
_GRANITE = r"Here is my thought process:.*?(?:Here is my response:|\Z)"
_UNTAGGED = re.compile(rf"(?s)analysis[A-Z].*|{_GRANITE}|")
_WORD = re.compile(r"[^\W\d_]{2,}")
_FRAME_ROW = re.compile(r"|(?:```|~~~)[`~]* ?[\w-]*|---+|\|begin response\|")
_PROSE_START = re.compile(r"[#*_> -]*(?:I['’ ]|A )?[^\W\d_][^\W\dA-Z_]")
_SYNTAX = re.compile(r"[|{\[]|:[^\w:]*(\d|[BIO]\b(?!'| [a-z]))")
_ANSWER_END = re.compile(r"(?:\d[)*]*|\b(?:[BIO]|[Nn]one)\W*)$")
_LABEL = r"start|argument|pair|point|passage|rebuttal|review|reply"
_ANSWER_START = re.compile(rf"(?i)\W*(?:none|(?:{_LABEL})(?:\W*$|:| \D{{0,6}}\d))")
RETRACTION = re.compile(  # "Wait, I missed one" retracts nothing
    r"\n[^\w\n\0]{0,8}(?!.{0,80}(?:missed|forgot|also|add\b|check|verif))"
    r"(?:(?:but |oh,? |no, )?(?:wait|actually|hmm+|oops|sorry|correction|on second"
    r"|(?:up)?on reflection)\b|[a-z' ,.]{0,60}(?:made a mistake|apologi[sz]e"
    r"|(?:that|this|above)(?: is| was|'s) (?:wrong|incorrect|not right)"
    r"|(?:scratch|ignore|disregard) (?:that|the above)"
    r"|let me (?:re(?:do|consider|vise|think)|correct|fix|try again)"
    r"|\b(?:corrected|revised|updated|final|instead)[a-z *]{0,20}(?::|(?=\n))))"
)


def parse_strict(
    response: str,
    document: Document,
    read: StrictReader,
    after_reasoning: bool = False,
) -> Reading:
    """Parse `response` without its reasoning, markers, code fence and outer prose."""
    text = extract_answer(response, after_reasoning)
    for has_prose in (False, True):
        text = strip_prose(text, document) if has_prose else text
        notes: list[str] = []
        answer = read(text, document, notes)
        if answer is not None or text == "none":
            answer = answer or get_empty_answer(document)
            kept = tuple(dict.fromkeys(notes))[:MAX_NOTES]
            return Reading(answer, kept, off_format=has_prose or bool(notes))
    return Reading(get_empty_answer(document), unreadable=True, off_format=True)


def get_empty_answer(document: Document) -> Answer:
    passages = document["passages"]
    return "O" * len(passages[0]["lines"]) if len(passages) == 1 else []


def extract_answer(response: str, after_reasoning: bool = False) -> str:
    text = blank_reasoning(response).partition(END_MARKER)[0]
    if after_reasoning:  # the model may continue with a passage of its own
        text = text.partition(CONCLUSION)[2].partition("\nPassage:")[0]
        text = text.rpartition(CONCLUSION)[2]
    return text.strip().removeprefix(BEGIN_MARKER).lstrip()


def blank_reasoning(response: str) -> str:
    """Replace reasoning with spaces. Its opening or closing tag may be missing."""
    end = len("".join(response.rpartition("assistantfinal")[:2]))  # gpt-oss
    end = end or (match.end() if (match := _UNTAGGED.match(response)) else 0)
    has_tags = "<" in response or "[" in response or "◁" in response
    tags = list(_TAG.finditer(response, end)) if has_tags else []
    pieces, start = [" " * end], None
    for tag in tags:
        # A tag in a sentence is only mentioned, but the last closes unless quoted.
        before, after = response[max(tag.start() - 2, 0) : tag.start()], tag.end()
        mention = r"(\w |[\"'`“(])\0(?!\n)"
        if start is not None:
            mention = r"([\"'`])\0\1" if tag is tags[-1] else mention + r"[^\w(|{]"
        if re.search(mention, f"{before}\0{response[after : after + 1]}"):
            continue
        if tag["open"]:
            start = tag.start() if start is None else start
        elif start is not None or not end:
            pieces += response[end : start or 0], " " * (after - (start or 0))
            end, start = after, None
    return "".join([*pieces, response[end:start]]).ljust(len(response))


def strip_prose(text: str, document: Document) -> str:
    """Remove rows of prose from both ends, unless they retract the answer."""
    rows = text.split("\n")
    for is_end in (True, False):
        while rows and is_prose(rows[-1].strip(), document):
            row = f"\n{rows.pop().lower()}\n"
            if is_end and ("answer:" in row or RETRACTION.match(row)):
                return ""
        rows.reverse()
    return "\n".join(rows).strip()


def is_prose(row: str, document: Document) -> bool:
    """Whether `row` has no answer syntax and does not begin like a passage's line."""
    if not _PROSE_START.match(row):
        return bool(_FRAME_ROW.fullmatch(row))
    if _ANSWER_START.match(row) or _SYNTAX.search(row) or _ANSWER_END.search(row[-9:]):
        return False
    words = _WORD.findall(row[:60].lower())[:3]
    longest = max(words, key=len, default="")
    starts = [line[:60].lower() for p in document["passages"] for line in p["lines"]]
    return words not in [_WORD.findall(text)[:3] for text in starts if longest in text]


def select_indices(text: str, count: int, notes: list[str], name: str) -> list[int]:
    """Return the distinct numbers in `text` below `count`. Any other gets a note."""
    indices = dict.fromkeys(map(int, re.findall(r"(\d{1,12})\d*", text)))
    for index in [index for index in indices if index >= count]:
        notes.append(f"Dropped {name} {index}: the last is {count - 1}.")
        del indices[index]
    return list(indices)


def read_am_indices(text: str, document: Document, notes: list[str]) -> Tags | None:
    if not re.fullmatch(r"[\d ]+|[\d\s]*(?:\(\d+\)[\d\s]*)+", text):
        return None
    tags = ["O"] * len(document["passages"][0]["lines"])
    starts = set(map(int, re.findall(r"\((\d{1,12})", text)))
    for index in select_indices(text, len(tags), notes, "line"):
        tags[index] = "B" if index in starts else "I"
    return "".join(tags)


def read_am_bio(text: str, document: Document, notes: list[str]) -> Tags | None:
    tags, count = text.split(), len(document["passages"][0]["lines"])
    if not tags or not set(tags) <= set("BIO"):
        return None
    if len(tags) != count:
        notes.append(f"Expected {count} tags and found {len(tags)}.")
    return "".join(tags[:count]).ljust(count, "O")


def read_ape_indices(text: str, document: Document, notes: list[str]) -> Pairs | None:
    entries = split_entries(r"argument \d+ \((\d[\d ]*)\) ?: (\d[\d ]*)", text)
    return build_pairs(entries, document, notes) if entries else None


def split_entries(pattern: str, text: str) -> Entries:
    parts = re.split(pattern, text)
    entries = list(zip(parts[1::3], parts[2::3], strict=True))
    return [] if "".join(parts[::3]).strip() else entries


def build_pairs(entries: Entries, document: Document, notes: list[str]) -> Pairs:
    height, width = (len(passage["lines"]) for passage in document["passages"])
    pairs = []
    for review, reply in dict.fromkeys(entries):
        rows = sorted(select_indices(review, height, notes, "review line"))
        pairs.append((rows, sorted(select_indices(reply, width, notes, "reply line"))))
    return list(filter(all, pairs))


def read_ape_matrix(text: str, document: Document, notes: list[str]) -> Pairs | None:
    height, width = (len(passage["lines"]) for passage in document["passages"])
    rows = text.replace(" ", "").split()
    # In another shape, up to two rows or columns of 0 and 1 may be indices.
    is_ambiguous = min(len(rows), width) < 3 and [*map(len, rows)] != [width] * height
    if is_ambiguous or text.strip("01 \r\n"):
        return None
    return build_matrix(enumerate(rows), height, width, notes)


def build_matrix(
    numbered_rows: Iterable[tuple[int, str]],
    height: int,
    width: int,
    notes: list[str],
) -> Pairs:
    rows = list(numbered_rows)
    if [len(row) for _, row in rows] != [width] * height:
        notes.append(f"The matrix does not have {height} rows of {width} cells.")
    linked = [(i, row[:width]) for i, row in rows if i < height and "1" in row[:width]]
    return [([i], list(find_ones(row))) for i, row in linked]


@lru_cache(maxsize=64)  # the lines of an argument have equal rows
def find_ones(row: str) -> list[int]:
    return [column for column, cell in enumerate(row) if cell == "1"]


def read_am_concrete(text: str, document: Document, notes: list[str]) -> Tags | None:
    [passage] = document["passages"]
    unmarked, *marked = (find_copies(part, passage) for part in text.split("|START|"))
    is_echo = len(unmarked) > 3 and 0 in unmarked[0]
    if is_echo or not (marked and all(marked) and all(chain(unmarked, *marked))):
        return None
    return build_copied_tags([("I", unmarked), *(("B", c) for c in marked)], passage)


def read_ape_concrete(text: str, document: Document, notes: list[str]) -> Pairs | None:
    passages = dict(zip(("argument", "rebuttal"), document["passages"], strict=True))
    before, *parts = re.split(r"\n(argument|rebuttal) (\d+)[ \r]*(?=\n)", f"\n{text}")
    sections = []
    for label, number, rows in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        sections.append((label, number, find_copies(rows, passages[label])))
    is_valid = not before and all(copies and all(copies) for *_, copies in sections)
    return build_copied_pairs(sections, notes) if is_valid else None


def find_copies(text: str, passage: Passage) -> Copies:
    indices = index_lines(tuple(passage["lines"]))
    return [indices.get(row, ()) for row in map(str.strip, text.split("\n")) if row]


@lru_cache(maxsize=8)
def index_lines(lines: tuple[str, ...]) -> dict[str, list[int]]:
    indices: dict[str, list[int]] = {}
    for index, line in enumerate(lines):
        indices.setdefault(line.strip() or "-", []).append(index)
    return indices


def resolve_copies(copies: Copies, used: Container[int], last: int) -> list[int]:
    """Among equal lines, prefer in turn: adjacent, unused, starting a run, later."""
    indices = []
    for position, copy in enumerate(copies):
        ranks = []
        for i in copy if len(copy) > 1 else ():
            rest = enumerate(copies[position + 1 : position + 12], i + 1)
            run = sum(index in later for index, later in rest)
            ranks.append((position and i == last + 1, i not in used, run, i > last, -i))
        indices.append(last := -max(ranks)[-1] if ranks else copy[0])
    return indices


def build_copied_tags(arguments: list[tuple[str, Copies]], passage: Passage) -> Tags:
    tags: dict[int, str] = {}
    indices: list[int] = []
    for first_tag, copies in arguments:
        indices = resolve_copies(copies, tags, indices[-1] if indices else -1)
        for position, index in enumerate(indices):
            tags.setdefault(index, "I" if position else first_tag)
    return "".join([tags.get(index, "O") for index in range(len(passage["lines"]))])


def build_copied_pairs(parts: list[tuple[str, str, Copies]], notes: list[str]) -> Pairs:
    pairs: Pairs = []
    arguments: dict[str, list[int]] = {}
    last = {"argument": -1, "rebuttal": -1}
    used: set[int] = set()
    for label, number, copies in parts:
        # If a reply says "Fixed." twice, each answers another argument.
        avoided = used if label == "rebuttal" and len(copies) == 1 else ()
        indices = sorted(set(resolve_copies(copies, avoided, last[label])))
        last[label] = indices[0] - 1 if indices else last[label]
        if label == "argument":
            arguments[number] = arguments["latest"] = indices
        elif indices and (argument := arguments.get(number) or arguments.get("latest")):
            pairs.append((argument, indices))
            used.update(indices)
        else:
            notes.append(f"Dropped rebuttal {number}: one side copies no line.")
    return pairs


def read_am_json(text: str, document: Document, notes: list[str]) -> Tags | None:
    pattern = r'\{"arguments":\[(?:\[[\d,]+\],?)*\]\}'
    if not re.fullmatch(pattern, "".join(text.split())):
        return None
    groups = [(True, numbers) for numbers in text.split("[")[2:]]
    return build_tags(groups, len(document["passages"][0]["lines"]), notes)


def build_tags(groups: list[tuple[bool, str]], count: int, notes: list[str]) -> Tags:
    """Tag `count` lines, given groups of numbers and which groups start an argument."""
    tags = ["O"] * count
    for is_start, numbers in groups:
        last = None
        for index in sorted(select_indices(numbers, count, notes, "line")):
            is_first = (is_start and index - 1 != last) or tags[index] == "B"
            tags[index], last = "B" if is_first else "I", index
    return "".join(tags)


def read_ape_json(text: str, document: Document, notes: list[str]) -> Pairs | None:
    if not (match := re.fullmatch(r'(?s)\{\s*"pairs":\s*\[(.*)\]\s*\}', text)):
        return None
    pattern = r'\{\s*"review":\s*\[([\d,\s]*)\],\s*"reply":\s*\[([\d,\s]*)\]\s*\},?'
    entries = split_entries(pattern, match[1])
    is_valid = entries or not match[1].strip()
    return build_pairs(entries, document, notes) if is_valid else None


def read_ape_match(text: str, document: Document, notes: list[str]) -> Pairs | None:
    entries = split_entries(r"argument (\d+) ?: rebuttal (\d[\d ]*)", text)
    return build_matches(entries, document, notes) if entries else None


def build_matches(entries: Entries, document: Document, notes: list[str]) -> Pairs:
    """Pair the arguments and rebuttals that the prompt lists, given their numbers."""
    arguments, rebuttals = (passage["arguments"] for passage in document["passages"])
    links = {
        (argument, rebuttal)
        for review, reply in dict.fromkeys(entries)
        for argument in select_indices(review, len(arguments), notes, "argument")
        for rebuttal in select_indices(reply, len(rebuttals), notes, "rebuttal")
    }
    return [(arguments[i], rebuttals[j]) for i, j in sorted(links)]
