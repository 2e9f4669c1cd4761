"""Applying a model to the user's own reviews: each point, and the reply text that is linked to it."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import Any, cast

lazy from joblib import Parallel, cpu_count, delayed
lazy from lm_eval.tasks import TaskManager

from harness_ext.commands.mine.alignment import Batch, Spans, Thread, align_thread
from harness_ext.commands.mine.records import Record, RecordReader, find_table_layout, read_table_rows
from harness_ext.commands.mine.results import Mining
from harness_ext.commands.mine.text_files import read_letter, read_two_files
from harness_ext.commands.model_spec import ModelSpec
from harness_ext.corpora import RRV2, load_training_data
from harness_ext.corpora.mined import FORMAT, Mined, MinedPair, parse_mined
from harness_ext.errors import ArgevalError, make_unknown_argument_error, make_unknown_name_error
from harness_ext.files import read_text
from harness_ext.metrics.documents import Pairs, get_linked_lines, get_spans, split_at_gaps
from harness_ext.records import decode_json, read_json_lines
from harness_ext.runs.finding import Paths, require_runs
from harness_ext.task_config import get_base_configs, validate_options
lazy from harness_ext.metrics.trials import Trial
lazy from harness_ext.models.trained import Miner, limit_threads, load_miner
lazy from harness_ext.models.trained.miner import LINK_THRESHOLD

__all__ = ["Mining", "mine"]

LOCAL_MODEL = "baseline-trained"
MEASURED = {"precision": 0.790, "recall": 0.736}
"""The default model's links on RRv2 test, from `python -m benchmarks.mining test`."""
MIN_REVIEWS_PER_PROCESS = 200
"""Below this, starting a process takes longer than it saves."""


def mine(
    review: str | Path,
    reply: str | Path | None = None,
    *,
    no_reply: bool = False,
    model: str = LOCAL_MODEL,
    train: str | Path | None = None,
    am: str = "am_indices",
    ape: str = "ape_indices",
    exemplars: int = 4,
    apply_chat_template: bool = False,
    runs: Paths | None = None,
    **metadata: Any,
) -> Mining:
    """Find the points of reviews, and link each to text in the reply.

    Args:
        review: A file with one review or many, and possibly their replies. A mined.json is loaded with its labels.
        reply: A file with the replies, if `review` does not have them.
        no_reply: Whether to read the text file `review` as reviews without replies, and not as a letter.
        model: The model, as `BACKEND[:ARGS]`, such as `openai-chat:model=NAME`. The default runs locally.
        train: A labelled file or `rrv2-train`, on which a supervised baseline is trained. The default is RRv2 dev.
        am: The representation in which a language model is asked for the points.
        ape: The representation in which a language model is asked for the links.
        exemplars: The number of exemplars in a language model's prompts.
        apply_chat_template: Whether the exemplars are given as turns of a chat.
        runs: Directories with evaluations of the model, whose scores the result quotes as its accuracy.
        **metadata: Task options, as for `lm_eval --metadata`.
    """
    am, ape, metadata = _resolve_setting(am, "am"), _resolve_setting(ape, "ape"), validate_options(metadata)
    batch = read_input(Path(review).expanduser(), Path(reply).expanduser() if reply else None, no_reply=no_reply)
    if isinstance(batch, Mined):
        if model != LOCAL_MODEL or train or runs or metadata:
            raise ArgevalError(f"{review} is already labelled. To apply a model, give the reviews themselves.")
        return Mining(batch, is_loaded=True)

    # In a letter or a table of comments, the structure has given every point and link.
    threads = [thread for thread in batch.threads if not thread.pair.letter]
    spec, measured_runs = ModelSpec.parse(model), require_runs(runs).runs if runs else []
    spec.apply_chat_template = apply_chat_template
    if train:
        spec.model_args = spec.arguments | {"train": str(train)}
    if spec.model == "baseline-oracle":
        raise ArgevalError("baseline-oracle needs labels. Choose another model.")
    if not threads:
        accuracy = "No model was used: every point and link comes from the input's structure."
    elif spec.model == LOCAL_MODEL:
        accuracy = _run_trained_model(threads, spec.arguments, metadata)
    else:
        _run_tasks(threads, spec, am, ape, exemplars, metadata)
        accuracy = f"{spec.label} has not been measured here: sweep it over rrv2_{am} and rrv2_{ape}, and pass --runs."
    name = LOCAL_MODEL if spec.model == LOCAL_MODEL else spec.label
    if scores := [
        f"{run.metric} {run.scores[run.metric]:.2f} on {run.documents} documents of {run.task}"
        for run in measured_runs
        if run.model == name and run.setting in (am, ape) and run.exemplars == str(exemplars)
    ]:
        accuracy = f"{name} measured {'; '.join(scores)}."
    elif runs:
        accuracy += f" `runs` has no run of {name} in {am} or {ape} with {exemplars} exemplars."
    labelled_by = f"model-labelled by {name}" if threads else "labelled by the input's structure"
    pairs = [thread.pair for thread in batch.threads]
    return Mining(
        Mined(format=FORMAT, labelled_by=labelled_by, accuracy=accuracy, left_out=batch.left_out, documents=pairs)
    )


def read_input(path: Path, reply_path: Path | None = None, *, no_reply: bool = False) -> Batch | Mined:
    """Read the reviews at `path`, with any replies at `reply_path`. A mined.json is returned with its labels."""
    text, suffix, batch = read_text(path), path.suffix.lower(), Batch()
    reader = RecordReader(batch)
    records: list[Record] | None = None
    if not text.strip():
        raise ArgevalError(f"{path} is empty.")
    if reply_path and no_reply:
        raise ArgevalError(f"--no-reply contradicts the reply file {reply_path}. Omit one of them.")
    is_json_lines = suffix in (".jsonl", ".ndjson") and not text.lstrip().startswith(("[", "{\n"))
    if is_json_lines or re.match(r"\s*\{.*\}[ \t]*\n\s*\{\s*\"", text):
        records = list(read_json_lines(path))
    elif suffix in (".json", ".jsonl", ".ndjson") or re.match(r'\s*(?:\[\s*)?\{\s*"', text):
        records = [(str(path), decode_json(text, path))]
    elif layout := find_table_layout(text, is_table=suffix in (".csv", ".tsv")):
        records = list(read_table_rows(batch, path, text, layout))

    if records is None and (reply_path or no_reply):
        read_two_files(batch, path, text, reply_path)
    elif records is None:
        read_letter(batch, path, text)
    elif reply_path:
        raise ArgevalError(f"{path} has its replies in a column or field. Omit {reply_path}.")
    elif len(records) == 1 and isinstance(content := records[0][1], dict) and {"format", "documents"} <= content.keys():
        return parse_mined(content, path)
    else:
        reader.read_records(records, default_id=path.stem)
    if not batch.threads:
        keys = ", ".join(key[:40] for key in list(reader.other_keys)[:20])
        causes = [f"It has the keys {keys}."] if keys else [f"{item.what}: {item.why}." for item in batch.left_out[:3]]
        hint = "Give each review as `review` and its reply as `reply`, or give OpenReview's notes." * (
            records is not None
        )
        raise ArgevalError(" ".join([f"{path} has no review that can be read.", *causes, hint]).strip())
    if no_reply and any(thread.reply for thread in batch.threads):
        raise ArgevalError(f"{path} has replies in a column or field. Omit --no-reply.")
    _make_ids_unique([thread.pair for thread in batch.threads])
    return batch


def align_with_miner(threads: list[Thread], miner: Miner) -> list[MinedPair]:
    """Label `threads` with the predictions and the link threshold that `baseline-trained` has in an evaluation."""
    with limit_threads():
        for thread in threads:
            prediction = miner.assess(thread.pair.to_document())

            def find_links(
                points: Spans, answers: Spans, links: Any = prediction.links
            ) -> Iterator[tuple[int, int, float]]:
                probabilities = links(points, answers)
                for point, answer in zip(*(probabilities > LINK_THRESHOLD).nonzero(), strict=True):
                    yield point, answer, min(round(float(probabilities[point, answer]), 2), 0.99)

            align_thread(thread, prediction.points, prediction.answers, find_links)
    return [thread.pair for thread in threads]


def _run_trained_model(threads: list[Thread], arguments: dict[str, Any], metadata: dict[str, Any]) -> str:
    """Label `threads` without importing lm-eval, which takes seconds. Returns a statement of the model's accuracy."""
    for name in arguments.keys() - {"train"}:
        raise make_unknown_argument_error(name, ["train"])
    for name in metadata.keys() - {"exemplar_data"}:
        raise ArgevalError(
            f"The task option `{name}` has no effect on {LOCAL_MODEL}. Omit it, or choose another model."
        )
    # The default model does not depend on the input, so it is trained only once.
    evaluated = [thread.pair.to_document() for thread in threads] if arguments else []
    data = load_training_data(str(arguments.get("train", metadata.get("exemplar_data", RRV2.name))), evaluated)
    miner = load_miner(data)
    if len(threads) < 2 * MIN_REVIEWS_PER_PROCESS:
        align_with_miner(threads, miner)
    else:
        process_count = min(cpu_count(), len(threads) // MIN_REVIEWS_PER_PROCESS)
        chunks = batched(threads, -(-len(threads) // process_count), strict=False)
        jobs = (delayed(align_with_miner)(list(chunk), miner) for chunk in chunks)
        pairs = (pair for chunk in Parallel(process_count, max_nbytes=None)(jobs) for pair in chunk)
        for thread, pair in zip(threads, pairs, strict=True):
            thread.pair = pair
    if data.name != "rrv2-dev":
        return f"The model was trained on {data}, and its accuracy has not been measured."
    return (
        "A link shows where to read, and does not mean that the point is resolved. On 474 machine-learning reviews, "
        f"links had a precision of {MEASURED['precision']:.0%} and a recall of {MEASURED['recall']:.0%}."
    )


def _run_tasks(
    threads: list[Thread], spec: ModelSpec, am: str, ape: str, exemplars: int, metadata: dict[str, Any]
) -> None:
    """Label `threads` with one greedy trial of the `custom_` tasks for the representations `am` and `ape`."""
    lm = spec.load()

    def evaluate_task(task: str, pairs: list[MinedPair], indices: list[int] | None = None) -> dict[str, Trial]:
        manager = TaskManager(metadata=metadata | {"data": [pair.to_document() for pair in pairs], "trials": 1})
        options = {"num_fewshot": exemplars, "gen_kwargs": {"temperature": 0}}
        samples = spec.evaluate(lm, task, manager, samples=indices and {task: indices}, **options)["samples"][task]
        return {sample["doc"]["id"]: Trial.from_json(sample["filtered_resps"][0][0]) for sample in samples}

    pairs = [thread.pair for thread in threads]
    roles = [role for pair in pairs for role in (["review", "reply"] if pair.reply else ["review"])]
    # Only ape_match pairs arguments that are already marked, so only it needs the replies' arguments.
    indices = None if ape == "ape_match" else [index for index, role in enumerate(roles) if role == "review"]
    am_trials = evaluate_task(f"custom_{am}", pairs, indices)
    for pair in pairs:
        for role, passage in (("review", pair.review), ("reply", pair.reply)):
            if passage and (trial := am_trials.get(f"{pair.id}-{role}")):
                passage.set_spans(get_spans(str(trial.reading.answer)))
                _record_failures(pair, trial, f"the {role}'s arguments")
    with_reply = [pair for pair in pairs if pair.reply and pair.analysed]
    ape_trials = evaluate_task(f"custom_{ape}", with_reply) if with_reply else {}
    for thread in threads:
        if trial := ape_trials.get(thread.pair.id):
            _record_failures(thread.pair, trial, "the links")
        if thread.pair.analysed:
            _align_with_pairs(thread, cast(Pairs, trial.reading.answer) if trial else [])
        else:
            thread.pair.set_labels([], [])


def _align_with_pairs(thread: Thread, predicted: Pairs) -> None:
    """Label `thread` with its review's tagged points and the `predicted` links, which may add points."""
    linked_lines = get_linked_lines(predicted, len(thread.pair.review.sentences))

    def find_links(points: Spans, answers: Spans) -> Iterator[tuple[int, int, None]]:
        for point_index, point in enumerate(points):
            linked = set().union(*(linked_lines[line] for line in point))
            yield from ((point_index, index, None) for index, answer in enumerate(answers) if answer[0] in linked)

    points = [
        *get_spans(thread.pair.review.get_tags()),
        *(run for lines, _ in predicted for run in split_at_gaps(lines)),
    ]
    align_thread(thread, points, [lines for _, lines in predicted], find_links)


def _record_failures(pair: MinedPair, trial: Trial, subject: str) -> None:
    """Add the parser's notes to `pair`. After a failure it is not analysed, since a missing link then means nothing."""
    if trial.refusal is not None:
        failures = [f"The model refused: {trial.refusal}"]
    else:
        failures = ["The model's response could not be parsed."] * trial.reading.unreadable
        failures += ["The model's response was truncated."] * bool(trial.truncated)
    pair.analysed &= not failures
    pair.notes += [f"On {subject}: {note}" for note in (*failures, *trial.reading.notes)]


def _make_ids_unique(pairs: list[MinedPair]) -> None:
    """A repeated id R1 becomes `PAPER/R1`, and if that repeats too, `PAPER/R1 (2)`."""
    id_counts, repeat_counts, used_ids = Counter(pair.id for pair in pairs), Counter[str](), set()
    for pair in pairs:
        is_ambiguous = id_counts[pair.id] > 1 and pair.submission != pair.id
        base_id = pair.id = f"{pair.submission}/{pair.id}" if is_ambiguous else pair.id
        while pair.id in used_ids:
            repeat_counts[base_id] += 1
            pair.id = f"{base_id} ({repeat_counts[base_id] + 1})"
        used_ids.add(pair.id)


def _resolve_setting(name: str, problem: str) -> str:
    """Return the full name of a text representation for `problem`, such as "am_bio" for "bio"."""
    known = [
        task.removeprefix("rrv2_")
        for task, config in get_base_configs().items()
        if task.startswith(f"rrv2_{problem}_") and "rrv2_text" in config["tag"]
    ]
    if (setting := f"{problem}_{name.removeprefix('rrv2_').removeprefix(f'{problem}_')}") not in known:
        raise make_unknown_name_error("text representation", name, known)
    return setting
