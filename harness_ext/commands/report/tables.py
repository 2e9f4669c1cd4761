"""The report's tables."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness_ext.analysis.contamination import CONTAMINATION_NOTE
from harness_ext.analysis.findings import METHOD, Finding
from harness_ext.analysis.ranking import (
    GOLD_INPUT_SETTING,
    Exclusion,
    Leaderboard,
    build_ceiling_leaderboard,
    select_figure_runs,
)
from harness_ext.analysis.run_statistics import RunStatistics
from harness_ext.commands.output.tables import PValue, Range, Score, Table, Value, escape_formula
from harness_ext.commands.report import labels
from harness_ext.commands.report.charts import Chart
from harness_ext.commands.report.study import TRIVIAL_BASELINES, ProblemResults, Study, group_runs
from harness_ext.metrics.documents import NO_LABEL
from harness_ext.metrics.scores import MIN_SUBMISSIONS
from harness_ext.metrics.statistics import CountMatrix, Interval, estimate_difference
from harness_ext.runs.run import OversizedCell, Run

type Record = dict[str, Value]

FLAG_HEADINGS = {"unreadable": "Unreadable", "refused": "Refused", "off_format": "Off format", "truncated": "Truncated"}
_COUNT_SUFFIXES = ("_correct", "_predicted", "_gold")
_UNIT_HEADINGS = {"sentences": "Sentence", "spans": "Span", "cells": "Link", "pairs": "Pair"}
_ROLE_HEADINGS = {"review": "Reviews", "reply": "Replies"}
_USAGE_HEADINGS = {
    "dollars": "Dollars",
    "input_tokens": "Input tokens",
    "cached_tokens": "Cached",
    "output_tokens": "Output tokens",
    "reasoning_tokens": "Reasoning",
}

_PAPER_METRICS = [("am", "micro_f1"), ("ape", "binary_f1"), ("am", "span_f1"), ("ape", "pair_f1")]
_PAPER_HEADINGS = ["Model", *(f"{problem.upper()} {metric}" for problem, metric in _PAPER_METRICS)]
_PAPER_DOCUMENT_COUNTS = {"am": 948, "ape": 474}
_PAPER_METRICS_NOTE = "Scores are in percent, ± the standard deviation over trials. Compare only within a column."
_PAPER_SOURCE = "Published scores are from de Wynter and Yuan (2023), on all 948 AM and 474 APE documents of RRv2 test."
# The paper's Table 1 has these in two columns, but the last two rows measure exact spans.
_PUBLISHED_ROWS: list[list[Value]] = [
    ["GPT-3, concrete (published)", Score(0.3986, 0.0051), Score(0.1858, 0.0070), None, None],
    ["GPT-3, symbolic (published)", Score(0.6200, 0.0032), Score(0.2015, 0.0091), None, None],
    ["GPT-4, concrete (published)", Score(0.6451, 0.0053), Score(0.5384, 0.0073), None, None],
    ["GPT-4, symbolic (published)", Score(0.7063, 0.0021), Score(0.4985, 0.0096), None, None],
    ["MLMC (published)", None, None, Score(0.7135), Score(0.3281)],
    ["MRC-APE (published)", None, None, Score(0.7243), Score(0.3992)],
]


@dataclass(frozen=True)
class RunTable(Table):
    """A table whose cells link to runs in the document view."""

    runs: dict[tuple[int, int], Run] = field(default_factory=dict)
    """The run at each (row, column). Column 0 also stands for the row's other cells."""
    excluded: Sequence[Exclusion] = ()
    majority_note: str = ""
    """In a ranking, the majority class's score, which on a subset can be far above `baseline-majority`'s."""
    latex_omitted: Collection[str] = ()
    """The headings of the columns that would make the table too wide for a paper."""

    def latex(self) -> str:
        kept = [index for index, heading in enumerate(self.headings) if heading not in self.latex_omitted]
        rows = [[row[index] for index in kept] for row in self.rows]
        return Table.latex(replace(self, headings=[self.headings[index] for index in kept], rows=rows))

    def add_notes(self) -> Table:
        """Return the table for export, with the exclusions and caveats in its caption."""
        notes = [self.majority_note, labels.format_exclusions(self.excluded), *labels.list_caveats(self.runs.values())]
        return replace(self, caption=" ".join(filter(None, [self.caption, *notes])))


def _build_table(
    name: str,
    title: str,
    caption: str,
    records: Sequence[tuple[Run | None, Record]],
    excluded: Sequence[Exclusion] = (),
) -> RunTable:
    table = RunTable.from_records(name, [record for _, record in records], caption, title=title)
    return replace(table, runs={(row, 0): run for row, (run, _) in enumerate(records) if run}, excluded=excluded)


def _get_range(interval: Interval) -> Range | None:
    return None if interval.low is None or interval.high is None else Range(interval.low, interval.high)


def _get_score(run: Run, name: str) -> Score | None:
    return Score(run.scores[name]) if name in run.scores else None


def build_ranking_tables(study: Study, results: ProblemResults) -> Iterator[tuple[Leaderboard, RunTable]]:
    yield results.leaderboard, _build_ranking_table(study, results.leaderboard, "")
    for number, leaderboard in enumerate(results.subset_leaderboards, 1):
        yield leaderboard, _build_ranking_table(study, leaderboard, f"_subset{number}")


def _build_ranking_table(study: Study, leaderboard: Leaderboard, suffix: str) -> RunTable:
    records: list[tuple[Run | None, Record]] = []
    for entry in [*leaderboard.entries, *leaderboard.references]:
        record: Record = {"Model": labels.format_model([entry.run]), leaderboard.metric: Score(entry.score.value)}
        record["95% interval"] = _get_range(entry.score)
        record["Significance"] = labels.format_significance(leaderboard, entry)
        record |= {"Best run": labels.format_condition(entry.run), "Runs": entry.candidate_count}
        record |= {"Selection bias": Score(entry.selection_bias), "Unreadable": _get_score(entry.run, "unreadable")}
        records.append((entry.run, record))
    caption = (
        f"Each model's best run by {leaderboard.metric}, in percent, on the "
        f"{labels.format_leaderboard_scope(leaderboard)}. Intervals are over submissions, and need {MIN_SUBMISSIONS}. "
        "Significance is from a paired test against the best model, corrected for the number of runs. Selection bias "
        "estimates how much selecting the best run overstates the score. Unreadable responses score as empty."
    )
    name = f"ranking_{leaderboard.problem}{study.suffix}{suffix}"
    title = f"{labels.format_problem(leaderboard.problem)} ranking"
    score = study.statistics.get_majority_matrix(leaderboard.runs[0], leaderboard.documents).score
    note = f"Predicting these documents' majority class would score {100 * score:.1f}." if score else ""
    return replace(_build_table(name, title, caption, records, leaderboard.excluded), majority_note=note)


def build_ceiling_table(study: Study, results: ProblemResults, human: Run) -> RunTable:
    """Return each ranked model's score and its gap to `human`, on the documents that they share."""
    board = build_ceiling_leaderboard(results.leaderboard, human)
    records: list[tuple[Run | None, Record]] = []
    for run in board.runs if board.documents and board.metric in human.metrics else ():
        matrix, ceiling = (study.statistics.get_matrix(own, board.documents, board.metric) for own in (run, human))
        record: Record = {"Model": "The corpus's annotators" if run is human else labels.format_model([run])}
        record |= {board.metric: Score(matrix.score), "95% interval": _get_range(matrix.get_interval())}
        if run is not human and (gap := estimate_difference(matrix, ceiling, len(board.runs) - 1)):
            record |= {"Difference": Score(gap.difference), "Interval of difference": Range(gap.low, gap.high)}
        records.append((run, record))
    caption = (
        f"In percent, on the {labels.format_leaderboard_scope(board)} that have a second annotation. The ceiling, "
        f"baseline-human, is the work of the annotators of {study.title}, scored against the gold labels. The "
        "difference is a model's best run minus the ceiling, with a paired interval corrected for the number of models."
    )
    title = f"{labels.format_problem(results.problem)} against the human ceiling"
    return _build_table(f"ceiling_{results.problem}{study.suffix}", title, caption, records)


def build_contamination_table(study: Study) -> RunTable:
    records: list[tuple[Run | None, Record]] = []
    for result in study.contamination:
        record: Record = {"Model": labels.format_model([result.run]), "Result": result.verdict}
        record["Near-exact"] = result.near_exact_count
        if gap := result.gap:
            record |= {"Documents": gap.document_count, "Guided": Score(gap.first_score)}
            record |= {"Unguided": Score(gap.second_score), "Difference": Score(gap.difference)}
            record |= {"95% interval": Range(gap.low, gap.high), "p": PValue(gap.p)}
        records.append((result.run, record))
    caption = (
        f"Guided and unguided rouge_l in percent, with one paired test, which needs both runs on {MIN_SUBMISSIONS} "
        f"submissions. {CONTAMINATION_NOTE}"
    )
    return _build_table(f"contamination{study.suffix}", "Contamination", caption, records)


def build_confusion_tables(study: Study, leaderboard: Leaderboard) -> Iterator[RunTable]:
    """Yield a confusion matrix for each ranked model's best run, if the problem is sentence labelling."""
    for rank, entry in enumerate(leaderboard.entries if leaderboard.problem == "labels" else (), 1):
        breakdown = study.statistics.get_breakdown(entry.run, leaderboard.documents)
        names = breakdown.documents[0]["label_names"]
        counts: dict[str, Counter[str]] = {name: Counter() for name in names}
        for document, answers in zip(breakdown.documents, breakdown.answers, strict=True):
            for gold, *predictions in zip(document["labels"], *answers, strict=True):
                counts[gold].update(predictions)
        rows: list[list[Value]] = []
        for gold, row in counts.items():
            total = row.total()
            shares = [Score(row[name] / total, is_best=name == gold) if total else None for name in (*names, NO_LABEL)]
            rows.append([gold, total // entry.run.trials, *shares])
        caption = (
            f"{entry.run.label}, on the {labels.format_leaderboard_scope(leaderboard)}. Each row gives the percentage "
            "of a gold label's lines that got each predicted label, over all trials. Recall is in bold."
        )
        headings, title = ["Gold label", "Gold lines", *names, "(no label)"], f"Confusion matrix of {entry.model}"
        yield RunTable(f"confusion{rank}{study.suffix}", headings, rows, caption, title=title)


def build_paper_tables(study: Study) -> Iterator[RunTable]:
    """Yield the paper's Table 1, which includes the published scores if they are on the same documents, and those."""
    boards = {results.problem: results.leaderboard for results in study.results}
    boards = {problem: boards[problem] for problem in _PAPER_DOCUMENT_COUNTS if problem in boards}
    if not boards:
        return

    def get_row_key(run: Run) -> tuple[str, str]:
        return run.model, "" if run.is_baseline else ", concrete" if "concrete" in run.setting else ", symbolic"

    rows: list[list[Value]] = []
    links: dict[tuple[int, int], Run] = {}
    max_bias = 0.0
    ranked_runs = labels.sort_runs(run for board in boards.values() for run in board.runs)
    for (_, kind), runs in group_runs(ranked_runs, get_row_key).items():
        entries = [entry for board in boards.values() for entry in board.rank_runs(runs)]
        if not (best := {entry.run.problem: entry.run for entry in entries}):
            continue
        scores = [_get_paper_score(boards.get(problem), best.get(problem), name) for problem, name in _PAPER_METRICS]
        pair = [best.get(problem) for problem in _PAPER_DOCUMENT_COUNTS]
        links |= {(len(rows), column): run for column, run in enumerate([entries[0].run, *pair * 3]) if run}
        conditions = [labels.format_condition(run) if run else None for run in pair]
        rows.append([labels.format_model(best.values()) + kind, *scores, *conditions])
        max_bias = max(max_bias, *(entry.selection_bias for entry in entries))
    caption = (
        f"Each model's best run on the {' and the '.join(map(labels.format_leaderboard_scope, boards.values()))}. "
        f"The estimated selection bias is at most {100 * max_bias:.1f} points. {_PAPER_METRICS_NOTE}"
    )
    if study.corpus == "rrv2" and all(len(b.documents) == _PAPER_DOCUMENT_COUNTS[p] for p, b in boards.items()):
        rows += [[*row, None, None] for row in _PUBLISHED_ROWS]
        caption += f" {_PAPER_SOURCE}"
    headings = [*_PAPER_HEADINGS, "Best AM run", "Best APE run"]
    excluded = [exclusion for board in boards.values() for exclusion in board.excluded]
    title = "Best scores, as in the paper's Table 1"
    yield RunTable(f"table1{study.suffix}", headings, rows, caption, title=title, runs=links, excluded=excluded)
    if not study.suffix:
        caption = f"{_PAPER_SOURCE} Scores on other documents are not comparable. {_PAPER_METRICS_NOTE}"
        yield RunTable("published", _PAPER_HEADINGS, _PUBLISHED_ROWS, caption, title="Published scores")


def _get_paper_score(leaderboard: Leaderboard | None, run: Run | None, metric: str) -> Score | None:
    if leaderboard is None or run is None or metric not in run.metrics:
        return None
    matrix = leaderboard.statistics.get_matrix(run, leaderboard.documents, metric)
    return Score(matrix.score, float(matrix.trial_scores.std()) if metric == run.metric and run.trials > 1 else None)


def build_grid_table(study: Study, results: ProblemResults) -> RunTable:
    """Return the scores by model, representation and exemplar count."""
    documents, runs, excluded = select_figure_runs(study.statistics, results.subjects)
    metric = results.leaderboard.metric
    counts = list(dict.fromkeys(run.exemplars for run in sorted(runs, key=labels.get_exemplar_order)))
    scores = {run: study.statistics.get_matrix(run, documents, metric).score for run in runs}
    rows: list[list[Value]] = []
    links: dict[tuple[int, int], Run] = {}
    for model_runs in group_runs(labels.sort_runs(runs), lambda run: run.model).values():
        best = max((scores[run] for run in model_runs if run.setting != GOLD_INPUT_SETTING), default=None)
        for setting, row_runs in group_runs(model_runs, labels.format_setting).items():
            cells = {run.exemplars: Score(scores[run], is_best=scores[run] == best) for run in row_runs}
            links |= {(len(rows), 2 + counts.index(run.exemplars)): run for run in row_runs}
            links[len(rows), 0] = row_runs[0]
            rows.append([labels.format_model(row_runs), setting, *map(cells.get, counts)])
    scope = labels.format_scope(results.problem, len(documents), study.statistics.count_submissions(documents))
    caption = f"{metric} in percent, on the {scope}. Each model's best score is in bold."
    headings = ["Model", "Representation", *(f"{count}-shot" for count in counts)]
    name = f"grid_{results.problem}{study.suffix}"
    title = f"{labels.format_problem(results.problem)} by representation and exemplars"
    return RunTable(name, headings, rows, caption, title=title, runs=links, excluded=excluded)


def build_diagnostic_tables(study: Study, results: ProblemResults) -> Iterator[RunTable]:
    """Yield the breakdown of each model's best run, the error types by representation, and the spread over prompts."""
    statistics, leaderboard = study.statistics, results.leaderboard
    suffix, problem = f"{results.problem}{study.suffix}", labels.format_problem(results.problem)
    references = [entry.run for entry in leaderboard.references if entry.run.backend not in TRIVIAL_BASELINES]
    best_runs = [*(entry.run for entry in leaderboard.entries), *references]
    caption = (
        f"Each model's best run, on the {labels.format_leaderboard_scope(leaderboard)}. In percent: precision and "
        f"recall, for which a span or pair must be exact; {leaderboard.metric} by kind of document, with the "
        "document count in parentheses; and the score of a majority vote over trials."
    )
    records = [(run, _get_breakdown_record(statistics, leaderboard, run)) for run in best_runs]
    yield _build_table(f"breakdown_{suffix}", f"{problem} score breakdown", caption, records, leaderboard.excluded)

    documents, runs, excluded = select_figure_runs(statistics, results.subjects)
    runs += [run for run in references if run not in runs and documents <= statistics.get_documents(run)]
    records = []
    for group in group_runs(labels.sort_runs(runs), lambda run: (run.model, run.setting)).values():
        run = max(group, key=lambda run: statistics.get_matrix(run, documents).score)
        record: Record = {"Model": labels.format_model([run]), "Run": labels.format_condition(run)}
        errors, flags = statistics.get_breakdown(run, documents).errors, statistics.get_flags(run, documents)
        record |= {kind.replace("_", " ").capitalize(): round(count) for kind, count in errors.items()}
        record |= {text: Score(flags[flag].mean()) if flag in flags else None for flag, text in FLAG_HEADINGS.items()}
        records.append((run, record))
    scope = labels.format_scope(results.problem, len(documents), statistics.count_submissions(documents))
    caption = (
        f"Each representation's best run, on the {scope}. Error types are mean counts per trial. "
        "The last four columns are percentages of responses."
    )
    yield _build_table(f"errors_{suffix}", f"{problem} error types by representation", caption, records, excluded)

    records = []
    for run in sorted(results.subjects, key=lambda run: run.label):
        if spread := statistics.get_matrix(run).get_prompt_spread():
            record = {"Model": labels.format_model([run]), "Run": labels.format_condition(run)}
            record |= {"Spread": Score(spread.std), "95% interval": Range(spread.low, spread.high)}
            records.append((run, record | {f"Wording {n}": Score(score) for n, score in spread.by_wording.items()}))
    caption = (
        "Spread estimates the standard deviation of the score between prompts, in points. An interval from 0 does not "
        f"show that prompts differ. The other columns give {leaderboard.metric} under each wording. Each wording has "
        "its own documents, so these scores differ even if the wording has no effect."
    )
    yield _build_table(f"prompts_{suffix}", f"{problem} spread over prompts", caption, records)


def _get_breakdown_record(statistics: RunStatistics, leaderboard: Leaderboard, run: Run) -> Record:
    breakdown = statistics.get_breakdown(run, leaderboard.documents)
    record: Record = {"Model": labels.format_model([run])}
    for unit, precision in breakdown.precision.items():
        heading = _UNIT_HEADINGS.get(unit, unit)
        record |= {f"{heading} precision": Score(precision), f"{heading} recall": Score(breakdown.recall[unit])}
    parts = {_ROLE_HEADINGS.get(role, role): part for role, part in breakdown.by_role.items()}
    parts |= {f"{lines.replace('-', '–')} lines": part for lines, part in breakdown.by_length.items()}
    record |= {f"{heading} ({part.documents})": Score(part.score) for heading, part in parts.items()}
    vote = breakdown.majority_vote.get(breakdown.metric)
    return record | {"Majority vote": None if vote is None else Score(vote)}


def build_findings_tables(study: Study, findings: dict[str, list[Finding]]) -> list[RunTable]:
    """Return the verdicts of `findings`, which is keyed by model, and a row for each comparison behind them."""
    verdicts: list[tuple[Run | None, Record]] = []
    comparisons: list[tuple[Run | None, Record]] = []
    for model, model_findings in findings.items():
        verdict_record: Record = {"Model": model}
        verdicts.append((None, verdict_record))
        for number, finding in enumerate(model_findings, 1):
            verdict_record[f"{number}. {finding.title}"] = finding.verdict
            for evidence in (evidence for claim in finding.claims for evidence in claim.evidence):
                record: Record = {"Model": model, "Finding": number, "First": evidence.first, "Second": evidence.second}
                if gap := evidence.difference:
                    record |= {"Difference": Score(gap.difference), "Interval": Range(gap.low, gap.high)}
                    parsed_scores = gap.first_score, gap.second_score
                    for side, run, parsed in zip(("First", "Second"), evidence.runs, parsed_scores, strict=False):
                        if len(evidence.runs) <= 2:  # a difference of differences has four runs
                            record[f"{side} score"] = _get_score(run, run.metric)
                            record[f"{side} parsed"] = Score(parsed)
                            record[f"{side} dropped"] = _get_score(run, "unreadable")
                comparisons.append((evidence.runs[0], record | {"Evidence": evidence.bearing}))
    excluded = [item for own in findings.values() for finding in own for item in finding.excluded]
    caption = (
        "Each comparison, in percent. Score is over all of a run's responses. Parsed, and the difference, are on "
        "the shared documents without the unreadable responses, whose share is under dropped. A difference of "
        "differences has no scores."
    )
    table = _build_table(f"evidence{study.suffix}", "Evidence on the paper's findings", caption, comparisons, excluded)
    return [
        _build_table(f"findings{study.suffix}", "The paper's findings", METHOD, verdicts, excluded),
        replace(table, latex_omitted=["Difference"]),
    ]


def build_exclusions_table(items: Iterable[RunTable | Chart]) -> RunTable:
    """Return a row for each run that one of `items` excludes, with the names of those items."""
    names: dict[Exclusion, dict[str, None]] = {}
    for item in items:
        for exclusion in item.excluded:
            names.setdefault(exclusion, {})[item.name] = None
    records: list[tuple[Run | None, Record]] = [
        (run, {"Run": run.label, "Reason": reason, "Excluded from": ", ".join(item_names)})
        for (run, reason), item_names in names.items()
    ]
    caption = "A smaller run is excluded wherever it would reduce the documents on which larger runs are compared."
    return _build_table("excluded", "Excluded runs", caption, records)


def build_runs_table(runs: Sequence[Run], oversized: Sequence[OversizedCell], statistics: RunStatistics) -> RunTable:
    records: list[tuple[Run | None, Record]] = []
    for run in sorted(runs, key=lambda run: (run.is_baseline, run.model, run.task, labels.get_exemplar_order(run))):
        record: Record = {"Model": labels.format_model([run]), "Task": run.signature["task"]}
        std = run.scores.get(f"{run.metric}_std") if run.trials > 1 else None
        record |= {"Exemplars": run.exemplars, "Metric": run.metric, "Score": Score(run.scores[run.metric], std)}
        record["95% interval"] = _get_range(statistics.get_interval(run)) if run.samples_file else None
        record["Documents"] = run.documents
        record |= {text: _get_score(run, flag) for flag, text in FLAG_HEADINGS.items() if flag != "refused"}
        record |= {text: getattr(run.usage, name, None) for name, text in _USAGE_HEADINGS.items()}
        remarks = {
            f"{run.exemplar_count:.1f} exemplars on average": run.exemplars == "max",
            "given the gold arguments": run.setting == GOLD_INPUT_SETTING,
            "no samples": not run.samples_file,
        }
        records.append((run, record | {"Remark": "; ".join(text for text, applies in remarks.items() if applies)}))
    for cell in oversized:
        remark = "exceeds the context window"
        records.append((None, {"Model": cell.model, "Task": cell.task, "Exemplars": cell.exemplars, "Remark": remark}))
    caption = (
        "Each run on its own documents, so runs of different sizes are not comparable. Scores and shares of responses "
        "are in percent, ± the standard deviation over trials. The interval is over submissions. A dash means unknown."
    )
    omitted = ["Off format", "Truncated", "Input tokens", "Cached", "Output tokens", "Reasoning"]
    return replace(_build_table("runs", "All runs", caption, records), latex_omitted=omitted)


def get_document_scores(matrix: CountMatrix) -> NDArray[np.float64]:
    """Return the score of each document and trial, or NaN where there is no gold item and no predicted one."""
    return np.where(matrix.counts.any(axis=(2, 3)), matrix.document_scores.round(6), np.nan)


def format_documents_csv(runs: Iterable[Run], statistics: RunStatistics) -> str:
    """Return a CSV row for each run, document and trial. It bypasses `Table`, since 70 full runs have 331,800 rows."""

    def quote_fields(*fields: str) -> str:
        return ",".join('"' + str(escape_formula(text)).replace('"', '""') + '"' for text in fields)

    def format_numbers(values: NDArray[Any]) -> list[str]:
        distinct, inverse = np.unique(values.ravel().astype(float), return_inverse=True)
        texts = [f"{value:.12g}".replace("nan", "") for value in distinct.tolist()]
        return list(np.array(texts, object)[inverse].tolist())

    runs = list(runs)
    metrics = dict.fromkeys(metric for run in runs for metric in run.metrics)
    headings = ["trial", *FLAG_HEADINGS, *(metric + suffix for metric in metrics for suffix in ("", *_COUNT_SUFFIXES))]
    keys = np.array([quote_fields(document["id"], document["submission"]) for document in statistics.documents], object)
    chunks = [f"run,model,corpus,problem,representation,exemplars,cot,document,submission,{','.join(headings)}"]
    for run in runs:
        run_keys = keys[statistics.get_matrix(run).documents]
        order = run_keys.argsort()
        columns: dict[str, NDArray[Any]] = {"trial": np.indices((len(order), run.trials))[1] + 1}
        columns |= statistics.get_flags(run)
        for metric in run.metrics:
            matrix = statistics.get_matrix(run, metric=metric)
            columns[metric], totals = get_document_scores(matrix), matrix.counts.sum(axis=2)
            columns |= {metric + suffix: totals[..., index] for index, suffix in enumerate(_COUNT_SUFFIXES)}
        names = run.label, run.model, run.corpus, run.problem, labels.get_representation(run), run.exemplars
        prefix = f"{quote_fields(*names)},{run.setting.endswith('_cot'):d}"
        fields = [format_numbers(columns[name][order]) if name in columns else repeat("") for name in headings]
        rows = zip(repeat(prefix), run_keys[order].repeat(run.trials).tolist(), *fields, strict=False)
        chunks.append("\n".join(map(",".join, rows)))
    return "\n".join([*chunks, ""])
