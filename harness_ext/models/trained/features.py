"""Features of lines, for the taggers, and of pairs of arguments, for the matcher.

A point is a review argument and an answer a reply argument. A pair feature is a points × answers table, or broadcasts
to one.
"""

import re
from collections.abc import Iterator

import numpy as np

from harness_ext.metrics.documents import Role
from harness_ext.models.trained.text import (
    Array,
    DocumentFrequencies,
    Overlap,
    Ranges,
    Text,
    TextPair,
    compute_means,
    get_neighbours,
    get_windows,
    stack_ranges,
)

_ITEM_MARKS = {
    "number": r"\W{0,3}\d+(?:\.\d+)?\s?[.):\]/-]|\(?(?:[a-hA-H]|[ivx]+)[.)]",
    "bullet": r"[-*•+–·]",
    "block quote": r">",
    "question label": r"\W{0,4}(?:Q|C|Question|Comment|Reviewer|Concern)\W{0,2}\d*\s?[:.)\]]",
}
_MARKS = _ITEM_MARKS | {
    "answer label": r"(?i)\W{0,4}(?:A|R|Ans|Answer|Response|Reply|Authors?)\W{0,2}\d*\s?[:.)\]]",
    "opening quote": r"[\"“‘'`]",
}
_SHAPES = _MARKS | {
    "closing quote": r".*[\"”’']\W?$",
    "question": r".*\?\W?$",
    "colon": r".*:\W{0,2}$",
    "full stop": r".*[.!]\W?$",
    "lower case": r"[a-z]",
    "reference": r"\[\d+\]",
    "heading or rule": r"[#=_*-]{2}",
    "bare mark": r"\W{0,9}\w{0,3}\W{0,9}$",
    "authors' voice": r"(?i).*\b(?:we|our)\b",
    "reviewer's voice": r".*\b(?:I|[Mm]y|[Aa]uthors)\b",
    "thanks": r"(?i).*thank",
}
_SHAPE_PATTERNS = [re.compile(pattern) for pattern in _SHAPES.values()]
_OPENING = re.compile(r"[^\w\s]{0,4}[^\W\d]{0,20}")
_QUOTE = re.compile('["“”]')

MAX_CANDIDATES = 30
"""The number of points considered for each answer. Without a limit, cost would be quadratic in the length."""

_ITEM_LABEL = re.compile(
    r"\W{0,4}(?:[A-Za-z]{1,8}\W{0,2})?(?P<number>[0-9]{1,2})(?:\s?[.):\]/-](?!\d)|$)"
    r"|\W{0,2}(?P<letter>[a-h]|[ivx]+)[.)]"
)


def compute_line_features(text: Text, frequencies: DocumentFrequencies) -> Array:
    """A row of features for each line of the passage."""
    shapes = np.array([list(map(bool, map(shape.match, text.lines))) for shape in _SHAPE_PATTERNS]).T
    lengths = np.log1p([len(line) for line in text.lines]) / 3
    open_quotes = np.cumsum([len(_QUOTE.findall(line)) for line in text.lines]) % 2
    is_item = shapes[:, : len(_ITEM_MARKS)].max(axis=1)
    overlap = Overlap(text.stems, frequencies)
    before, after = (
        stack_ranges(*text.before, get_windows(len(text), -len(text), 0)),
        stack_ranges(*text.after, get_windows(len(text))),
    )
    cohesion = overlap.compute_cosines(before, after).T
    columns = [
        np.full(len(text), text.role == "reply"),
        *_get_context_scores(text),
        *_get_position_features(text, is_item),
        get_neighbours(shapes, -1, 0, 1),
        get_neighbours(np.column_stack([text.opens_paragraph, lengths, is_item]), -2, -1, 0, 1, 2),
        get_neighbours(open_quotes[:, None], -1, 0),
        shapes[text.paragraph.starts, : len(_MARKS)],
        np.tile(np.column_stack([shapes, text.opens_paragraph]).mean(axis=0), (len(text), 1)),
        get_neighbours(cohesion, 0, 1),
        get_neighbours(_get_same_prefix_features(text), -1, 0),
    ]
    return np.column_stack(columns)


def _get_context_scores(text: Text) -> list[Array]:
    lines, paragraph = np.arange(len(text)), text.paragraph
    surroundings = [
        *(text.previous_paragraph, text.paragraph, text.next_paragraph),
        *(get_windows(len(text), -reach, 0) for reach in (6, len(text))),
        *(get_windows(len(text), 1, reach + 1) for reach in (6, len(text))),
        Ranges(paragraph.starts, lines),
        Ranges(lines + 1, paragraph.stops),
    ]
    return [
        get_neighbours(text.ngram_scores, -2, -1, 0, 1),
        get_neighbours(text.argumentative, -3, 2, 3),
        text.argumentative[paragraph.starts],
        *compute_means(text.argumentative, stack_ranges(*surroundings)),
    ]


def _get_position_features(text: Text, is_item: Array) -> list[Array]:
    lines, paragraph, numbers = np.arange(len(text)), text.paragraph, text.paragraph_numbers
    items = is_item.cumsum()
    counts = [
        *(lines, lines[::-1], np.full(len(text), len(text))),
        *(lines - paragraph.starts, paragraph.stops - 1 - lines, paragraph.stops - paragraph.starts),
        *(numbers, numbers[-1] - numbers, paragraph.starts - text.previous_paragraph.starts),
        *(items, items[-1] - items, lines - np.maximum.accumulate(lines * is_item)),
    ]
    return [lines / len(text), np.log1p(counts).T]


def _get_same_prefix_features(text: Text) -> Array:
    """Mean features of the other lines with the same prefix, since a writer marks all quotes or answers alike."""
    openings = [opening[0] for opening in map(_OPENING.match, text.lines) if opening]
    _, groups, sizes = np.unique(openings, return_inverse=True, return_counts=True)
    features = np.column_stack(
        [text.argumentative, text.opens_paragraph, get_neighbours(text.ngram_scores[:, :1], -1, 1)]
    )
    totals = np.zeros((len(sizes), features.shape[1]))
    np.add.at(totals, groups, features)
    return np.column_stack([(totals[groups] - features) / sizes[groups, None], np.log(sizes[groups])])


def compute_cross_features(text_pair: TextPair, role: Role) -> Array:
    """A row of features for each line of the passage with this `role`."""
    text, other, words, phrases = text_pair.review, text_pair.reply, text_pair.line_words, text_pair.line_phrases
    if role == "reply":
        text, other, words, phrases = other, text, words.T, phrases.T
    smoothed = compute_means(words.T, get_windows(len(other), -1, 2)).T
    relative = words / (words.max(axis=0) + 0.05)
    best_matches = np.column_stack([table.max(axis=1) for table in (words, phrases, relative)])
    breadth = np.column_stack([np.minimum(phrases.sum(axis=1), 1.5), smoothed.max(axis=1)])
    topics = words**2 + smoothed**2
    cuts = zip(text.before, text.after, strict=True)
    same_topic = [
        _compute_row_cosines(compute_means(topics, before), compute_means(topics, after)) for before, after in cuts
    ]
    surroundings = [text.previous_paragraph, text.paragraph, get_windows(len(text), -len(text), len(text))]
    _, other_arguments = other.argumentative.clip(0).sum(axis=0)
    columns = [
        get_neighbours(np.hstack([best_matches, breadth]), -2, -1, 0, 1),
        best_matches[text.paragraph.starts],
        *compute_means(best_matches, stack_ranges(*surroundings)),
        get_neighbours(np.column_stack(same_topic), 0, 1),
        other.argumentative[words.argmax(axis=1)],
        np.tile(np.log1p([len(other), len(text) / len(other), other_arguments]), (len(text), 1)),
    ]
    return np.column_stack(columns)


def _compute_row_cosines(first_ranges: Array, second_ranges: Array) -> Array:
    sizes = np.sqrt((first_ranges**2).sum(axis=-1) * (second_ranges**2).sum(axis=-1))
    cosines: Array = (first_ranges * second_ranges).sum(axis=-1) / (sizes + 1e-9)
    return cosines


def compute_pair_features(
    text_pair: TextPair, point_lines: list[list[int]], answer_lines: list[list[int]]
) -> tuple[Array, Array]:
    """The candidate (point, answer) indices, and a row of features for each. The arguments must be in order."""
    points, answers = _get_ranges(point_lines), _get_ranges(answer_lines)
    similarities, overall = _compute_similarities(text_pair, points, answers)
    same_item, *item_features = _compare_item_labels(text_pair, points, answers)
    alignment = _compute_alignment(np.exp(12 * overall + 1.5 * same_item))
    margins = _compute_margins(np.array([*similarities, alignment]))
    tables = [
        *similarities,
        *margins[:-1].reshape(-1, *overall.shape),
        *_get_adjacent_cells(overall),
        *_get_adjacent_cells(margins[-2, 0]),
        *(same_item, *item_features, alignment, np.log(alignment + 0.01), *margins[-1]),
        *_get_order_features(*overall.shape),
    ]
    shortlist = np.argsort(-alignment, axis=0, kind="stable")[:MAX_CANDIDATES]
    rows, columns = shortlist.ravel(), np.arange(shortlist.size) % shortlist.shape[1]
    cells = np.empty((len(tables), *overall.shape), np.float32)
    for position, table in enumerate(tables):
        cells[position] = table
    features = [
        cells[:, rows, columns].T,
        _get_argument_features(text_pair.review, points)[rows],
        _get_argument_features(text_pair.reply, answers)[columns],
    ]
    return np.column_stack([rows, columns]), np.hstack(features)


def _get_ranges(arguments: list[list[int]]) -> Ranges:
    return Ranges(*np.array([(min(lines), max(lines) + 1) for lines in arguments]).T)


def _get_lead_in_starts(arguments: Ranges, reach: int) -> Array:
    """The first line of each argument's lead-in: up to `reach` lines before it, such as headings, in no argument."""
    previous_stops = np.append(0, arguments.stops[:-1])
    starts: Array = np.minimum(np.maximum(previous_stops, arguments.starts - reach), arguments.starts)
    return starts


def _compute_similarities(text_pair: TextPair, points: Ranges, answers: Ranges) -> tuple[list[Array], Array]:
    """Several measures of shared wording, and a blend of them."""
    next_starts = np.append(points.starts[1:], len(text_pair.review))
    wide_points = Ranges(_get_lead_in_starts(points, 2), np.clip(next_starts, points.stops, points.stops + 2))
    openings = Ranges(_get_lead_in_starts(answers, 3), answers.starts + 1)
    in_reply = stack_ranges(
        answers,
        Ranges(_get_lead_in_starts(answers, 4), answers.starts),
        Ranges(_get_lead_in_starts(answers, 1), answers.starts + 1),
        Ranges(openings.starts, answers.stops),
    )
    cosines = text_pair.compute_similarities(stack_ranges(points, points, points, wide_points), in_reply)
    bodies, lead_ins, first_lines, extended = np.sqrt(cosines).swapaxes(0, 1)
    best_in_point = _compute_maxima(text_pair.line_words, points).T
    best_line, best_opening = (_compute_maxima(best_in_point, ranges).T for ranges in (answers, openings))
    overall = (extended.sum(axis=0) + first_lines[0] + best_opening) / 4
    return [*bodies, *lead_ins, *first_lines, *extended, best_line, best_opening, overall], overall


def _compute_maxima(rows: Array, ranges: Ranges) -> Array:
    return np.array([rows[start:stop].max(axis=0) for start, stop in zip(*ranges, strict=True)])


def _compute_margins(tables: Array) -> Array:
    """Two tables for each: a cell's lead over the best other point for its answer, and over the best other answer."""
    leads = []
    for axis in (1, 2):
        ranked = np.sort(tables, axis)
        best = ranked.take([-1], axis)
        second = ranked.take([-2], axis) if tables.shape[axis] > 1 else 0
        leads.append(tables - np.where(tables == best, second, best))
    return np.stack(leads, axis=1)


def _get_adjacent_cells(table: Array) -> Iterator[Array]:
    """The cells of the previous and next point, answer, or both."""
    height, width = table.shape
    padded = np.zeros((height + 2, width + 2))
    padded[1:-1, 1:-1] = table
    for row, column in [(0, 0), (0, 1), (1, 0), (1, 2), (2, 1), (2, 2)]:
        yield padded[row : row + height, column : column + width]


def _compare_item_labels(text_pair: TextPair, points: Ranges, answers: Ranges) -> list[Array]:
    """Whether both sides open with the same label, such as "2." and "Q2:", and weaker signs of that kind."""
    point_labels, point_distances = _get_latest_labels(text_pair.review)[:, points.starts, None]
    answer_labels, answer_distances = _get_latest_labels(text_pair.reply)[:, answers.starts]
    same = (point_labels == answer_labels) & (answer_labels != "")
    labelled_point, labelled_answer = point_distances < 2, answer_distances < 3
    both = labelled_point & labelled_answer
    counts_points = answer_labels == np.arange(1, len(point_labels) + 1).astype(str)[:, None]
    return [both & same, both & ~same, same, labelled_point, labelled_answer, labelled_answer & counts_points]


def _get_latest_labels(text: Text) -> Array:
    """Two rows: the last item label at or before each line, and how many lines back it is."""
    label, labelled_line, latest = "", -np.inf, []
    for line, words in enumerate(text.lines):
        if match := _ITEM_LABEL.match(words):
            label, labelled_line = match["number"] or match["letter"], line
        latest.append((label, line - labelled_line))
    return np.array(latest, object).T


def _compute_alignment(evidence: Array) -> Array:
    """The probability that each answer is to each point, if replies tend to follow the review's order.

    This is the forward-backward algorithm, on a hidden Markov model whose states are the points.
    """
    points = np.arange(len(evidence))
    steps, jump = points - points[:, None], 0.3 / len(points)
    moves = (steps > 0) * 0.45 ** np.maximum(steps - 1, 0) + (steps == 0) * 0.25 + jump
    forward, backward = np.empty_like(evidence.T), np.ones_like(evidence.T)
    expected = 0.5**points + jump
    for answer, seen in enumerate(evidence.T):
        forward[answer] = _normalise_columns(expected * seen)
        expected = forward[answer] @ moves
    for answer in range(len(backward) - 1, 0, -1):
        backward[answer - 1] = _normalise_columns(moves @ (backward[answer] * evidence[:, answer]))
    return _normalise_columns((forward * backward).T)


def _normalise_columns(weights: Array) -> Array:
    shares: Array = weights / weights.sum(axis=0)
    return shares


def _get_order_features(points: int, answers: int) -> list[Array]:
    point, answer = np.indices((points, answers), sparse=True)
    point_share, answer_share = (point + 0.5) / points, (answer + 0.5) / answers
    from_start, from_end = abs(point - answer), abs((points - point) - (answers - answer))
    return [
        *(point_share, answer_share, abs(point_share - answer_share)),
        *(from_start == 0, from_end == 0, np.log1p(from_start), np.log1p(from_end)),
        *(point == 0, answer == 0, point == points - 1, answer == answers - 1),
        *np.abs(np.log([points, answers, points / answers])),
    ]


def _get_argument_features(text: Text, arguments: Ranges) -> Array:
    starts, stops = arguments
    gaps = starts - _get_lead_in_starts(arguments, len(text))
    columns = [
        *(np.log(stops - starts), np.log1p(gaps), gaps == 0, starts / len(text)),
        *(text.opens_paragraph[starts], text.argumentative[starts], compute_means(text.argumentative, arguments)),
    ]
    return np.column_stack(columns)
