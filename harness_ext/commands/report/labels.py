"""The report's text: names of models and settings, headlines, notes for captions, and the glossary."""

import re
from collections.abc import Collection, Iterable, Iterator

from harness_ext.analysis.ranking import Exclusion, Leaderboard, RankingEntry
from harness_ext.metrics.breakdowns import ERROR_KINDS
from harness_ext.metrics.scores import MIN_SUBMISSIONS
from harness_ext.runs.run import SINGLE_PROMPT_NOTE, Run

ABSTRACTION_ORDER = ("concrete", "indices", "indices_plain", "bio", "amr_text", "amr")
"""The paper's representations from least to most abstract, as in its Table 2."""
PROBLEM_TITLES = {"am": "Argument mining (AM)", "ape": "Argument pair extraction (APE)", "labels": "Sentence labelling"}
BASELINE_DESCRIPTIONS = {
    "baseline-oracle": "gives the gold answer: the upper bound",
    "baseline-human": "the corpus's other annotators",
    "baseline-majority": "predicts the most frequent class of the dev split",
    "baseline-random": "draws each label uniformly",
    "baseline-trained": "a small classifier, fitted to labelled reviews",
    "baseline-mlmc": "a reimplementation of MLMC (Cheng et al., 2021), not its published run",
    "baseline-mrc-ape": "a reimplementation of MRC-APE (Bao et al., 2022), not its published run",
}
GLOSSARY = {
    "micro_f1": "F1 over all sentences' labels. In AM they are B (begins an argument), I (inside one) and O (outside)",
    "macro_f1": "the mean of each class's F1",
    "binary_f1": "F1 over links from a sentence of the review to a sentence of the reply",
    "span_f1": "F1 over whole arguments, where both boundaries must be correct",
    "pair_f1": "F1 over pairs of arguments, where all four boundaries must be correct",
    "selection bias": "the estimated number of points by which selecting a model's best run overstates its score",
    "shot": "n-shot has n exemplars, or solved examples, in the prompt; max is as many as fit the context window",
    "CoT": "chain of thought: a verdict on each line, then the answer",
    "concrete": "the model answers by copying the sentences",
    "symbolic": "any representation but concrete: line numbers, tags, a matrix",
    "indices": "the model reads numbered lines, and answers with their numbers",
    "indices plain": "as indices, but the model must count the lines itself",
    "symbols": "the model answers with an arbitrary letter for each label, which the prompt defines",
    "rouge_l": "the share of the true continuation's words that a completion reproduces in order",
    "bio": "the model answers with a tag for each line",
    "amr": "the model reads a graph of each sentence's meaning; with amr text, the sentence too",
    "json": "the model reads numbered lines, and answers in JSON",
    "matrix": "the model answers with a 0 or 1 for each pair of lines",
    "match": "the model is given the gold arguments and only pairs them, so this is not ranked",
    "two stage": "the model pairs the arguments that an AM run found",
    "unreadable": "responses from which no answer was parsed, refusals included; they score as empty",
    "Off format": "responses that deviate from the requested format or the passage, unreadable ones included",
    "Truncated": "responses that reached the token limit",
} | {kind.replace("_", " ").capitalize(): text[0].lower() + text[1:-1] for kind, text in ERROR_KINDS.items()}

_PAPER_TEMPERATURE = "0.8"
_PROMPT_OPTIONS = ("wording", "exemplar_choice", "exemplar_seed", "schema", "parsing")
_MAX_NAMED_RUNS = 6
_PARAGRAPHS_NOTE = (
    "baseline-trained sees paragraph breaks, which language models are not shown by default. With the option "
    "paragraphs=false it falls, on RRv2 test, from 68.1 to 54.8 in span_f1 and from 70.7 to 59.7 in binary_f1."
)


def find_glossary_entries(html: str, seen: list[str]) -> dict[str, str]:
    """Return the glossary's entries that occur in the text of `html` and are not in `seen`, and add them to `seen`."""
    text = re.sub(r"<[^>]*>", " ", html)
    matches = [term for term in GLOSSARY if term not in seen and re.search(rf"\b({term}|{term.capitalize()})\b", text)]
    seen += matches
    return {term: GLOSSARY[term] for term in matches}


def format_model(runs: Iterable[Run]) -> str:
    """Return the name of the model of `runs`, with their deviations from the paper's protocol."""
    first, *others = runs
    deviations = dict.fromkeys(deviation for run in (first, *others) for deviation in list_deviations(run))
    return f"{first.model} ({', '.join(deviations)})" if deviations else first.model


def list_deviations(run: Run) -> Iterator[str]:
    """Yield the deviations from the paper's protocol that `run.model` does not already state."""
    signature = {name: value for name, value in run.signature.items() if name not in run.variant}
    if _has_paragraphs(run) and "paragraphs" not in run.variant:
        yield "sees paragraph breaks"
    if training_data := signature.get("train", "").rpartition("@")[0]:
        yield f"trained on {training_data}"
    if not run.is_baseline and (temperature := signature.get("temperature", _PAPER_TEMPERATURE)) != _PAPER_TEMPERATURE:
        yield "default temperature" if temperature == "default" else f"temperature {temperature}"
    for option in ("encoder",) if run.is_baseline else _PROMPT_OPTIONS:
        if option in signature:
            yield f"{option} {signature[option]}".removesuffix(" true")


def list_caveats(runs: Collection[Run]) -> list[str]:
    """Return the caveats that apply wherever `runs` are shown together."""
    versions = sorted({run.signature["version"] for run in runs if not run.is_baseline and "version" in run.signature})
    prompts = {(run.problem, run.setting, run.exemplars) for run in runs if run.has_one_prompt}
    caveats = {
        _PARAGRAPHS_NOTE: any(run.backend == "baseline-trained" and _has_paragraphs(run) for run in runs),
        "Default temperature means that the endpoint rejected the requested one.": any(
            run.signature.get("temperature") == "default" for run in runs
        ),
        "The interval of a run with vary also covers the choice of prompt.": any("vary" in r.signature for r in runs),
        SINGLE_PROMPT_NOTE: len(prompts) > len({problem for problem, *_ in prompts}),
        f"These runs are of task versions {' and '.join(versions)}, whose prompts or scoring differ.": versions[1:],
    }
    return [text for text, applies in caveats.items() if applies]


def _has_paragraphs(run: Run) -> bool:
    is_implied = run.backend == "baseline-trained" and run.signature.get("version") == "1"
    return is_implied or run.signature.get("paragraphs", "").lower() == "true"


def get_representation(run: Run) -> str:
    """Return the run's setting without its problem and `_cot`: `am_indices_cot` gives `indices`."""
    return run.setting.removesuffix("_cot").removeprefix(f"{run.problem}_")


def format_problem(problem: str) -> str:
    return "Labelling" if problem == "labels" else problem.upper()


def format_setting(run: Run) -> str:
    """Return a label such as `indices plain + CoT`."""
    return get_representation(run).replace("_", " ") + " + CoT" * run.setting.endswith("_cot")


def format_condition(run: Run) -> str:
    return f"{format_setting(run)}, {run.exemplars}-shot"


def sort_runs(runs: Iterable[Run]) -> list[Run]:
    """Sort by representation, the paper's first and in `ABSTRACTION_ORDER`, and then by exemplar count."""

    def get_key(run: Run) -> tuple[object, ...]:
        representation = get_representation(run)
        return (*ABSTRACTION_ORDER, representation).index(representation), run.setting, get_exemplar_order(run)

    return sorted(runs, key=get_key)


def get_exemplar_order(run: Run) -> float:
    return float("inf") if run.exemplars == "max" else int(run.exemplars)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_scope(problem: str, document_count: int, submission_count: int) -> str:
    """Return a phrase such as `90 shared AM documents of 23 submissions`."""
    kind = "labelled" if problem == "labels" else problem.upper()
    documents = format_count(document_count, f"shared {kind} document")
    return f"{documents} of {format_count(submission_count, 'submission')}"


def format_leaderboard_scope(leaderboard: Leaderboard) -> str:
    return format_scope(leaderboard.problem, len(leaderboard.documents), leaderboard.submission_count)


def format_exclusions(exclusions: Iterable[Exclusion]) -> str:
    """Return a sentence that names the excluded runs, or "". Many runs are summarized by model."""
    items = list(dict.fromkeys(exclusions))
    names = list(map(str, items))
    if len(items) > _MAX_NAMED_RUNS:
        models = [item.run.model for item in items]
        names = [f"{format_count(models.count(model), 'run')} of {model}" for model in dict.fromkeys(models)]
        names[-1] += " (the table excluded lists them)"
    return f"Excluded: {'; '.join(names)}." if names else ""


def format_significance(leaderboard: Leaderboard, entry: RankingEntry) -> str:
    """Return the result of the test of `entry` against the best model."""
    if entry not in leaderboard.entries:
        return "baseline"
    if len(leaderboard.entries) == 1 or leaderboard.submission_count < MIN_SUBMISSIONS:
        return "not tested"
    if entry is leaderboard.entries[0]:
        return "best"
    return "significantly worse" if entry.is_significantly_worse else "not significantly different"


def format_headline(leaderboard: Leaderboard) -> str:
    """Return a sentence with the best model, and its gap to the runner-up."""
    if not leaderboard.entries:
        return "No model to rank: these runs are given the gold arguments."
    best, *others = leaderboard.entries
    if not others:
        return f"{best.model} is the only ranked model."
    if (gap := others[0].gap_to_best) is None:
        return f"Too few documents to name the best model: a test needs {MIN_SUBMISSIONS} submissions."
    verdict = "a significant" if others[0].is_significantly_worse else "not a significant"
    return (
        f"{best.model} leads {others[0].model} by {100 * gap.difference:.1f} points "
        f"(95% interval {100 * gap.low:z.1f} to {100 * gap.high:z.1f}): {verdict} difference."
    )
