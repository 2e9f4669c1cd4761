"""Ways in which chat models present a right answer. Each takes a document and writes its gold answer."""

import json
import textwrap

from harness_ext.metrics.documents import get_linked_lines, get_spans, match_arguments

REASONING_TAGS = [
    ("<think>", "</think>"),
    ("", "</think>"),
    ("<seed:think>", "</seed:think>"),
    ("<thought>", "</thought>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|START_THINKING|>", "<|END_THINKING|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("analysis", "assistantfinal"),
    ("<|channel>thought\n", "<channel|>"),
    ("Here is my thought process:\n", "\nHere is my response:"),
]
"""What opens and closes reasoning."""

WRAPPERS = {
    "markers": "|begin response|\n{}\n|end response|".format,
    "inline markers": "|Begin Response| {} |End Response|".format,
    "bold markers": "**|begin response|**\n{}\n**|end response|**".format,
    "markers mentioned": "Between |begin response| and |end response|:\n|begin response|\n{}\n|end response|".format,
    "fence": "```text\n{}\n```".format,
    "fence and chat": "Sure! I found 3 things in these 12 lines:\n\n```\n{}\n```\n\nLine 0 is a summary.".format,
    "chat": "Certainly! Here are the 4 results you asked for:\n\n{}\n\nI hope this helps. Ask me about Table 2!".format,
    "heading": "## Response\n\n{}\n\n---".format,
    "explanation after": "{}\n\n**Explanation:**\n- (0) is only a summary\n- B: 1".format,
    "reasoning before": "### Reasoning\n- (0) might be one\n- B\n\n### Answer\n{}".format,
    "thinking": "<think>\nMaybe (0) 1, or B I, or |end response|.\n</think>\n\n{}".format,
    "thinking without its opener": "Maybe\n(0) 1\nB\n</think>\n{}".format,
    "second thoughts": "(0)\nB\nWait, no.\n**So the answer should be:**\n{}".format,
    "invented passage": "{}\n\nPassage:\n0) We like turtles a lot.\n\nResponse:\n(0)\nB\nargument 0 (0) : 0".format,
    "Windows line ends": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "spaced out": lambda text: "\n\n  " + text.replace("\n", "  \n\n  "),
    "block quote": lambda text: textwrap.indent(text, "> "),
    "bullets": lambda text: textwrap.indent(text, "- "),
    "round bullets": lambda text: textwrap.indent(text, "• "),
    "bold": lambda text: "\n".join(f"**{row}**" for row in text.split("\n")),
    "code spans": lambda text: "\n".join(f"* `{row}`" for row in text.split("\n")),
    "list numbers": lambda text: "\n".join(f"{i}. {row}" for i, row in enumerate(text.split("\n"), 1)),
    "HTML breaks": lambda text: "<answer>" + text.replace("\n", "<br>") + "</answer>",
    "upper case": str.upper,
    "lower case": str.lower,
    "typographic": lambda text: text.replace("'", "’").replace(' "', " “").replace('"', "”").replace("-", "–"),
}


def _join(numbers, separator=" "):
    return separator.join(map(str, numbers))


def _format_range(lines, dash="-"):
    return f"{lines[0]}{dash}{lines[-1]}" if len(lines) > 1 else str(lines[0])


def _format_table(headings, rows):
    cells = [headings, ["---"] * len(headings), *([str(cell).replace("|", "\\|") for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _per_argument(write, separator="\n"):
    def present(document):
        passage = document["passages"][0]
        return separator.join(write(n, span, passage["lines"]) for n, span in enumerate(get_spans(passage["tags"]), 1))

    return present


def _per_line(write, separator="\n"):
    def present(document):
        passage = document["passages"][0]
        rows = (
            write(i, tag, line) for i, (tag, line) in enumerate(zip(passage["tags"], passage["lines"], strict=True))
        )
        return separator.join(filter(None, rows))

    return present


def _per_pair(write, separator="\n"):
    return lambda document: separator.join(write(n, *pair) for n, pair in enumerate(document["pairs"]))


def _per_copied_pair(write):
    def present(document):
        texts = [passage["lines"] for passage in document["passages"]]
        copied = ([[texts[side][i] or "-" for i in pair[side]] for side in (0, 1)] for pair in document["pairs"])
        return "\n".join(write(n, *pair) for n, pair in enumerate(copied, 1))

    return present


def _get_matrix(document):
    review, reply = (len(passage["lines"]) for passage in document["passages"])
    return [[int(j in row) for j in range(reply)] for row in get_linked_lines(document["pairs"], review)]


def _per_row(write, separator="\n"):
    return lambda document: separator.join(write(i, row) for i, row in enumerate(_get_matrix(document)))


def _per_match(write, separator="\n"):
    return lambda d: separator.join(write(n, found) for n, found in enumerate(match_arguments(d, d["pairs"])) if found)


def _format_index(i, tag):
    return {"B": f"({i})", "I": str(i), "O": ""}[tag]


def _get_tags(document):
    return document["passages"][0]["tags"]


def _get_arguments(document):
    return get_spans(_get_tags(document))


def _get_copies(lines, text):
    return [text[line] or "-" for line in lines]


def _format_echo(document):
    return "\n".join(f"{i}) {line}" for i, line in enumerate(document["passages"][0]["lines"]))


AM_INDICES = {
    "one a line": _per_line(lambda i, tag, _: _format_index(i, tag)),
    "one line": _per_line(lambda i, tag, _: _format_index(i, tag), ", "),
    "dashes": _per_line(lambda i, tag, _: _format_index(i, tag), " - "),
    "in a sentence": lambda d: (
        f"The arguments are {_per_line(lambda i, tag, _: _format_index(i, tag), ' ')(d)}. Good luck!"
    ),
    "list of strings": lambda d: json.dumps(
        [_format_index(i, tag) for i, tag in enumerate(_get_tags(d)) if tag != "O"]
    ),
    "quoting": _per_line(lambda i, tag, line: tag != "O" and f"- {_format_index(i, tag)} {line}"),
    "quoting in marks": _per_line(lambda i, tag, line: tag != "O" and f'**{_format_index(i, tag)}**: "{line}"'),
    "ranges": _per_argument(lambda n, span, _: f"({span[0]}) {_format_range(span[1:], '–') if span[1:] else ''}"),
    "range from the start": _per_argument(lambda n, span, _: f"({span[0]})" + f"-{span[-1]}" * (len(span) > 1)),
    "whole in parentheses": _per_argument(lambda n, span, _: f"({_join(span, ', ')})", "; "),
    "square brackets": _per_argument(lambda n, span, _: f"[{span[0]}] {_join(span[1:])}"),
    "labelled": _per_argument(lambda n, span, _: f"**Argument {n}:** ({span[0]}) {_join(span[1:])}"),
    "labelled, unmarked": _per_argument(lambda n, span, _: f"Argument #{n}: lines {_format_range(span, ' to ')}"),
    "commented": _per_argument(lambda n, span, _: f"({span[0]}) {_join(span[1:])} — doubts Table 2 and 3 runs"),
    "numbered on one line": _per_argument(lambda n, span, _: f"{n}. ({span[0]}) {_join(span[1:])}", " "),
    "table": lambda d: _format_table(
        ["Argument", "Lines"],
        [[n, f"({span[0]}) {_join(span[1:])}"] for n, span in enumerate(_get_arguments(d), 1)],
    ),
    "table of ends": lambda d: _format_table(
        ["#", "Start line", "End line"], [[n, span[0], span[-1]] for n, span in enumerate(_get_arguments(d), 1)]
    ),
    "after an echo": lambda d: f"{_format_echo(d)}\n\n{_per_line(lambda i, tag, _: _format_index(i, tag))(d)}",
    "JSON, indented": lambda d: json.dumps({"arguments": _get_arguments(d)}, indent=2),
    "JSON, bare": lambda d: json.dumps(_get_arguments(d)),
    "JSON objects": lambda d: json.dumps(
        [{"id": n, "lines": span, "why": "see Table 2"} for n, span in enumerate(_get_arguments(d))], indent=1
    ),
    "JSON ends": lambda d: json.dumps([{"start": span[0], "end": span[-1]} for span in _get_arguments(d)], indent=1),
}

AM_BIO = {
    "one line": lambda d: _join(_get_tags(d), ", "),
    "unspaced": _get_tags,
    "hyphens": lambda d: "Tags: " + _join(_get_tags(d), "-"),
    "JSON": lambda d: json.dumps({"tags": list(_get_tags(d))}),
    "JSON objects": lambda d: json.dumps([{"line": i, "tag": tag} for i, tag in enumerate(_get_tags(d))], indent=2),
    "numbered from 0": _per_line(lambda i, tag, _: f"Line {i}: {tag}"),
    "numbered from 1": _per_line(lambda i, tag, _: f"Sentence {i + 1} → **{tag}**"),
    "numbered on one line": _per_line(lambda i, tag, _: f"{i}={tag}", ", "),
    "suffixed": _per_line(lambda i, tag, _: tag if tag == "O" else f"{tag}-ARG"),
    "glossed": _per_line(lambda i, tag, _: f"{tag} ({'not an argument' if tag == 'O' else 'about Table 2'})"),
    "after a legend": lambda d: (
        "Key:\n- B: begins an argument\n- I: inside one\n- O: outside\n\n" + _join(_get_tags(d), "\n")
    ),
    "before the text": _per_line(lambda i, tag, line: f"{tag}: {line}"),
    "after the text": _per_line(lambda i, tag, line: f"{line} [{tag}]"),
    "below the text": _per_line(lambda i, tag, line: f"{line}\nTag: {tag}"),
    "after a shortened text": _per_line(lambda i, tag, line: f'{i + 1}. "{line[:45]}..." - {tag}'),
    "after an echo": lambda d: "\n".join(["Passage:", *d["passages"][0]["lines"], "", "Response:", *_get_tags(d)]),
    "table with the text": lambda d: _format_table(
        ["#", "Sentence", "Label"], [[i + 1, d["passages"][0]["lines"][i], tag] for i, tag in enumerate(_get_tags(d))]
    ),
}

AM_CONCRETE = {
    "paragraphs": _per_argument(lambda n, span, text: "|START| " + " ".join(_get_copies(span, text)), "\n\n"),
    "one line": _per_argument(lambda n, span, text: "|START| " + " ".join(_get_copies(span, text)), " "),
    "wrapped": _per_argument(
        lambda n, span, text: textwrap.fill("|START| " + " ".join(_get_copies(span, text)), 72, break_long_words=False)
    ),
    "marker on its own line": _per_argument(lambda n, span, text: "\n".join(["**|START|**", *_get_copies(span, text)])),
    "bracketed marker": _per_argument(lambda n, span, text: "[START] " + "\n".join(_get_copies(span, text))),
    "in quotes": _per_argument(lambda n, span, text: "|START| " + "\n".join(f"“{x}”" for x in _get_copies(span, text))),
    "headed": _per_argument(lambda n, span, text: f"### Argument {n}\n|START| " + "\n".join(_get_copies(span, text))),
    "headed, unmarked": _per_argument(lambda n, span, text: f"**Argument {n}:** " + "\n".join(_get_copies(span, text))),
    "JSON": lambda d: json.dumps(
        [
            ("|START| " * (tag == "B")) + (line or "-")
            for line, tag in zip(d["passages"][0]["lines"], _get_tags(d), strict=True)
            if tag != "O"
        ],
        indent=1,
    ),
}

APE_INDICES = {
    "bare": _per_pair(lambda n, a, b: f"{_join(a, ', ')}: {_join(b, ', ')}"),
    "arrows and ranges": _per_pair(lambda n, a, b: f"({_format_range(a)}) → ({_format_range(b, ' – ')})"),
    "brackets": _per_pair(lambda n, a, b: f"Argument {n + 1}: {a} -> {b}"),
    "one line": _per_pair(lambda n, a, b: f"argument {n} ({_join(a)}) : {_join(b)}", " "),
    "one line, bare": _per_pair(lambda n, a, b: f"{_format_range(a)}: {_format_range(b)}", "; "),
    "dash": _per_pair(lambda n, a, b: f"argument {n} ({_join(a)}) - {_join(b)}"),
    "both numbered": _per_pair(
        lambda n, a, b: f"Argument {n} (lines {_format_range(a)}): Rebuttal {n} (lines {_format_range(b)})"
    ),
    "in words": _per_pair(
        lambda n, a, b: f"Review lines {_format_range(a, ' to ')} are answered by reply lines {_join(b, ' and ')}."
    ),
    "nested": _per_pair(
        lambda n, a, b: (
            f"**Pair {n + 1}: Doubts about Table 2**\n  - Review: {_join(a, ', ')}\n  - Rebuttal: {_format_range(b)}"
        )
    ),
    "on two lines": _per_pair(lambda n, a, b: f"argument {n} ({_join(a)}):\n  - " + _join(b, "\n  - ")),
    "commented": _per_pair(lambda n, a, b: f"argument {n} ({_join(a)}) : {_join(b)} (not about Table 2)"),
    "table": lambda d: _format_table(
        ["Argument", "Review lines", "Reply lines"],
        [[n, _format_range(a), _join(b, ", ")] for n, (a, b) in enumerate(d["pairs"])],
    ),
    "table of two": lambda d: _format_table(
        ["Argument", "Rebuttal"], [[_join(a, ", "), _format_range(b)] for a, b in d["pairs"]]
    ),
    "JSON, indented": lambda d: json.dumps({"pairs": [{"review": a, "reply": b} for a, b in d["pairs"]]}, indent=2),
    "JSON, reply first": lambda d: json.dumps([{"reply_lines": b, "review_lines": a} for a, b in d["pairs"]]),
    "JSON lists": lambda d: json.dumps(d["pairs"], indent=1),
    "Python": lambda d: repr(d["pairs"]),
}

APE_CONCRETE = {
    "inline": _per_copied_pair(lambda n, a, b: f"**Argument {n}:** {' '.join(a)}\n\n**Rebuttal {n}:** {' '.join(b)}"),
    "one line": _per_copied_pair(lambda n, a, b: f'Argument {n}: "{" ".join(a)}" → Rebuttal {n}: "{" ".join(b)}"'),
    "nested": _per_copied_pair(
        lambda n, a, b: "\n  - ".join([f"- argument {n}", *a]) + "\n" + "\n  - ".join([f"- rebuttal {n}", *b])
    ),
    "unnumbered": _per_copied_pair(lambda n, a, b: "\n".join([f"### Pair {n}", "Argument:", *a, "Rebuttal:", *b])),
    "table": lambda d: _format_table(
        ["#", "Argument", "Rebuttal"],
        [
            [n, *("<br>".join(_get_copies(span, p["lines"])) for span, p in zip(pair, d["passages"], strict=True))]
            for n, pair in enumerate(d["pairs"])
        ],
    ),
}

APE_MATRIX = {
    "unspaced": _per_row(lambda i, row: _join(row, "")),
    "commas": _per_row(lambda i, row: _join(row, ",")),
    "tabs": _per_row(lambda i, row: _join(row, "\t")),
    "lists": lambda d: json.dumps(_get_matrix(d)),
    "lists, indented": lambda d: json.dumps({"matrix": _get_matrix(d)}, indent=1),
    "semicolons": _per_row(lambda i, row: _join(row), "; "),
    "one line": _per_row(lambda i, row: _join(row), " "),
    "labelled": _per_row(lambda i, row: f"Review line {i}: {row}"),
    "labelled from 1": _per_row(lambda i, row: f"Row {i + 1} - {_join(row)}"),
    "LaTeX": lambda d: (
        "\\begin{bmatrix}\n" + _per_row(lambda i, row: _join(row, " & "), " \\\\\n")(d) + "\n\\end{bmatrix}"
    ),
    "aligned": lambda d: (
        f"   {_join(range(len(_get_matrix(d)[0])))}\n" + _per_row(lambda i, row: f"{i}  {_join(row)}")(d)
    ),
    "table": lambda d: _format_table(
        ["Review \\ Reply", *map(str, range(len(_get_matrix(d)[0])))],
        [[f"**{i}**", *row] for i, row in enumerate(_get_matrix(d))],
    ),
}

APE_MATCH = {
    "each named": _per_match(lambda n, found: f"**Argument {n}** → " + ", ".join(f"Rebuttal {k}" for k in found)),
    "bare": _per_match(lambda n, found: f"{n}: {_join(found, ', ')}"),
    "one line": _per_match(lambda n, found: f"argument {n} - rebuttals {_join(found, ' and ')}", "; "),
    "JSON": lambda d: json.dumps(
        [{"argument": n, "rebuttals": found} for n, found in enumerate(match_arguments(d, d["pairs"])) if found],
        indent=1,
    ),
    "table": lambda d: _format_table(
        ["Argument", "Rebuttal"],
        [[n, _join(found, ", ") or "none"] for n, found in enumerate(match_arguments(d, d["pairs"]))],
    ),
}

PRESENTATIONS = {
    "am_indices": AM_INDICES,
    "am_bio": AM_BIO,
    "am_concrete": AM_CONCRETE,
    "ape_indices": APE_INDICES,
    "ape_concrete": APE_CONCRETE,
    "ape_matrix": APE_MATRIX,
    "ape_match": APE_MATCH,
}

FRAGMENTS = [
    *"()[]{}|:;,.-–~*`\"'#>\n\n\n  \\0112BIO",
    *["(1)", "1. ", "0 ", "2-3", "99999999999", "²", "٣", "argument ", "argument 0", "rebuttal 1", "review ", "line "],
    *["|START| ", "|begin response|", "|end response|", "<think>", "</think>", "<br>", "```\n", "|---|---|\n", "none"],
    *[
        "So the answer should be:",
        "\nPassage:\n",
        "\nExplanation:\n",
        "Line 1 reads ",
        "reply lines 1 ",
        "start ",
        "end ",
    ],
    *["claimreview0 holds", "claimreply0 holds", "word ", " is ", "\\u0041", "\ud800"],
]
"""What parsers look for, to be strung together at random."""
