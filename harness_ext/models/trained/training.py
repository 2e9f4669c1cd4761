"""Fitting a Miner. This is the only module that imports scikit-learn."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import ceil

import numpy as np
from scipy.sparse import csr_array
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.neural_network import MLPClassifier
from threadpoolctl import threadpool_limits

from harness_ext.metrics.documents import Document, Passage, get_linked_lines, get_spans
from harness_ext.models.trained.features import compute_cross_features, compute_line_features, compute_pair_features
from harness_ext.models.trained.miner import Miner, Network, Scaler, Transition, get_transitions
from harness_ext.models.trained.text import (
    Array,
    DocumentFrequencies,
    NgramModel,
    Text,
    TextPair,
    extract_bigrams,
    extract_ngrams,
    extract_stems,
    get_ngram_targets,
    index_ngrams,
)

FOLD_COUNT = 5
ENSEMBLE_SIZE = 4
HIDDEN_UNITS = 128
BATCH_SIZE = 256
EPOCHS = 20
MIN_UPDATES = 60  # a small corpus needs more epochs
MAX_UPDATES = 5000  # and a large one fewer
DROPOUT = 0.15
WEIGHT_DECAY = 0.5


def train_miner(documents: list[Document]) -> Miner:
    """Learn from two or more review-reply pairs, of which at least one has linked arguments."""
    # More threads gain little on matrices this small, and would make sums depend on the number of cores.
    with threadpool_limits(1):
        return _fit_miner(documents)


def _fit_miner(documents: list[Document]) -> Miner:
    reviews, replies = zip(*(document["passages"] for document in documents), strict=True)
    review_model, review_texts = _fit_ngram_model(reviews, _get_fold_groups(documents))
    reply_model, reply_texts = _fit_ngram_model(replies, _get_fold_groups(documents))
    frequencies = _count_frequencies(documents)

    line_rows, cross_rows, candidates = [], [], []
    for document, review, reply in zip(documents, review_texts, reply_texts, strict=True):
        text_pair = TextPair(review, reply, frequencies)
        line_rows.append(
            np.vstack([compute_line_features(review, frequencies), compute_line_features(reply, frequencies)])
        )
        cross_rows.append(
            np.vstack([compute_cross_features(text_pair, "review"), compute_cross_features(text_pair, "reply")])
        )
        if all(get_spans(passage["tags"]) for passage in document["passages"]):
            candidates.append(_label_candidates(document, text_pair))
    lines, cross_features = np.vstack(line_rows), np.vstack(cross_rows)
    labels = np.concatenate([get_transitions(part["tags"]) for document in documents for part in document["passages"]])
    pairs, linked = map(np.concatenate, zip(*candidates, strict=True))

    return Miner(
        ngram_models={"review": review_model, "reply": reply_model},
        frequencies=frequencies,
        tagger=_fit_network(lines, labels, classes=len(Transition)),
        pair_tagger=_fit_network(np.hstack([lines, cross_features]), labels, classes=len(Transition)),
        matcher=_fit_network(pairs, linked, classes=2),
    )


def _get_fold_groups(documents: list[Document]) -> list[str]:
    """Return each pair's cross-validation group: its submission, since authors repeat text for each reviewer."""
    submissions = [document["submission"] for document in documents]
    return submissions if len(set(submissions)) > 1 else [str(index) for index in range(len(documents))]


def _fit_ngram_model(passages: Sequence[Passage], groups: list[str]) -> tuple[NgramModel, list[Text]]:
    """The model, and the passages scored out of fold: the networks must see its errors on unseen text."""
    lines = [terms for passage in passages for terms in extract_ngrams(passage)]
    counts = Counter(term for terms in lines for term in set(terms))
    repeated = sorted(term for term, count in counts.items() if count > 1)
    vocabulary = {term: column for column, term in enumerate(repeated)}
    columns, sizes = index_ngrams(lines, vocabulary)
    offsets = np.cumsum([0, *sizes], dtype=np.int32)
    matrix = csr_array((np.repeat(sizes, sizes) ** -0.5, columns, offsets), (len(lines), len(vocabulary)))
    matrix.sort_indices()  # so that sums do not depend on a set's order
    targets = np.vstack([get_ngram_targets(passage["tags"]) for passage in passages])
    lengths = [len(passage["lines"]) for passage in passages]

    ridge = Ridge(alpha=2, solver="sparse_cg", tol=1e-3)
    folds = GroupKFold(min(FOLD_COUNT, len(set(groups))))
    scores = cross_val_predict(ridge, matrix, targets, groups=np.repeat(groups, lengths), cv=folds)
    ridge.fit(matrix, targets)
    texts = map(Text, passages, np.split(scores, np.cumsum(lengths)[:-1]), strict=True)
    return NgramModel(vocabulary, ridge.coef_.T.copy(), ridge.intercept_), list(texts)


def _count_frequencies(documents: list[Document]) -> DocumentFrequencies:
    terms: dict[str, set[str]] = defaultdict(set)
    for document in documents:
        for passage in document["passages"]:
            for words in map(extract_stems, passage["lines"]):
                terms[document["submission"]].update(words, extract_bigrams(words))
    counts = Counter(term for used in terms.values() for term in used)
    return DocumentFrequencies(len(terms), {term: count for term, count in counts.items() if count > 1})


def _label_candidates(document: Document, text_pair: TextPair) -> tuple[Array, list[bool]]:
    """Pairs of gold arguments. One counts as linked if most of its cells are, which suits DISAPERE too."""
    points, answers = (get_spans(passage["tags"]) for passage in document["passages"])
    links = get_linked_lines(document["pairs"], len(text_pair.review))
    candidates, features = compute_pair_features(text_pair, points, answers)
    cells = ([line in links[row] for row in points[i] for line in answers[j]] for i, j in candidates)
    return features, [2 * sum(linked) > len(linked) for linked in cells]


def _fit_network(features: Array, labels: Array, classes: int) -> Network:
    """Several networks, merged into one wide network that gives the mean of their logits."""
    # The added constant keeps a rare flag from being scaled to a huge value.
    scaler = Scaler(features.min(0), features.max(0), features.mean(0), features.std(0) + 0.1)
    members = [_fit_member(scaler(features), labels, classes, seed) for seed in range(ENSEMBLE_SIZE)]
    return Network(
        scaler,
        hidden_weights=np.hstack([member.coefs_[0] for member in members]),
        hidden_bias=np.hstack([member.intercepts_[0] for member in members]),
        output_weights=np.vstack([member.coefs_[1] for member in members]) / ENSEMBLE_SIZE,
        output_bias=np.mean([member.intercepts_[1] for member in members], axis=0),
    )


def _fit_member(features: Array, labels: Array, classes: int, seed: int) -> MLPClassifier:
    """Fit one network an epoch at a time, which allows dropout on the inputs, and classes that the labels lack."""
    random = np.random.RandomState(seed)
    batch_size = min(BATCH_SIZE, len(labels))
    member = MLPClassifier((HIDDEN_UNITS,), alpha=WEIGHT_DECAY, batch_size=batch_size, random_state=random)
    batches = len(labels) / batch_size
    for _ in range(min(max(EPOCHS, ceil(MIN_UPDATES / batches)), ceil(MAX_UPDATES / batches))):
        kept = random.random(features.shape) > DROPOUT
        member.partial_fit(features * kept / (1 - DROPOUT), labels, classes=range(classes))
    return member
