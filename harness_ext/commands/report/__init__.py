"""The report: rankings, tables, figures and findings for a set of runs, and a view of each document."""

import shutil
import threading
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import batched, chain
from pathlib import Path

import msgspec
import numpy as np
from threadpoolctl import threadpool_limits
lazy from joblib.externals.loky import get_reusable_executor

from harness_ext.analysis.findings import METHOD, Finding, evaluate_findings
from harness_ext.analysis.ranking import Leaderboard
from harness_ext.analysis.run_statistics import RunStatistics
from harness_ext.commands.output.pages import render_page
from harness_ext.commands.output.tables import Table
from harness_ext.commands.report import figures, labels, tables
from harness_ext.commands.report.charts import Chart, render_chart
from harness_ext.commands.report.study import Study, build_studies, group_runs
from harness_ext.commands.report.tables import RunTable
from harness_ext.errors import ArgevalError
from harness_ext.files import hash_texts, write_file
from harness_ext.runs.finding import PUBLISHED_RUNS, REPORT_MARK, Found, Paths, require_runs
from harness_ext.runs.publishing import publish_runs
from harness_ext.runs.run import Run
from harness_ext.runs.signature import format_signature

_BOM = "\ufeff"  # Excel decodes a CSV file as UTF-8 only after a BOM
_CHUNK_SIZE = 100
"""The number of documents in each file of responses. The page loads only the file of the open document."""
_MIN_DOCUMENTS_FOR_WORKER = 20_000
"""From this many documents in all runs, the tables take long enough to hide the start of a process for the figures."""


@dataclass(frozen=True)
class Report:
    """The result of `report`."""

    page: Path
    """The path of index.html."""
    rankings: list[Table]
    """A ranking for each corpus and problem. Its caption names the excluded runs."""
    best: list[Table]
    """For each corpus, each model's best scores, laid out like the paper's Table 1."""
    problems: list[str]
    """A message for each skipped file."""
    headlines: list[str]
    """For each of `rankings`, the best model and its gap to the runner-up."""
    excluded: list[str]
    """A message for each run that some table or figure excludes."""
    supplements: list[Table]
    """The human ceilings and the contamination results."""


@dataclass
class _Content:
    """The tables and figures of one study."""

    study: Study
    rankings: dict[str, list[tuple[Leaderboard, RunTable]]]
    """By problem: the main ranking, and then those on fewer documents."""
    findings: dict[str, list[Finding]]
    sections: dict[str, list[RunTable | Chart]] = field(default_factory=lambda: defaultdict(list))
    """The items of the page's other sections, by section id."""

    def iter_items(self) -> Iterator[RunTable | Chart]:
        yield from (table for rankings in self.rankings.values() for _, table in rankings)
        yield from (item for items in self.sections.values() for item in items)


def report(paths: Paths, folder: str | Path = "argeval-report", without_text: bool = False) -> Report:
    """Write a report: a page that opens from disk, with its tables and figures.

    Args:
        paths: Sweep directories, or outputs of `lm_eval --log_samples`.
        folder: The output directory. An earlier report there is replaced.
        without_text: Omit the corpus's text and the responses that quote it, so that the report can be published. It
            then includes a copy of the runs, which anyone with the corpus can rescore.
    """
    found, directory = require_runs(paths), Path(folder).expanduser()
    _clear_directory(directory, found, without_text)
    if without_text:
        found = publish_runs(found, directory / PUBLISHED_RUNS)
    statistics = RunStatistics()
    viewer_runs = _load_runs(found, statistics, directory / "data")
    runs = [run for run in found.runs if run in viewer_runs or not run.samples_file]
    if not runs:
        raise ArgevalError("\n  ".join(["Found no complete run. Run them again.", *found.problems[:10]]))

    with threadpool_limits(1):  # the matrices are small, so BLAS threads would only spin
        studies = build_studies(viewer_runs, statistics)
        charts_by_study = [list(figures.build_figures(study)) for study in studies]
        charts = list(chain.from_iterable(charts_by_study))
        is_large = sum(run.documents for run in runs) >= _MIN_DOCUMENTS_FOR_WORKER
        rendered_charts = (get_reusable_executor(1).map if is_large else map)(render_chart, charts)
        contents = list(map(_build_content, studies, charts_by_study, strict=True))
        items = [item for content in contents for item in content.iter_items()]
        excluded = tables.build_exclusions_table(items)
        all_runs = tables.build_runs_table(runs, found.oversized, statistics)
        for table in (*items, excluded, all_runs):
            if isinstance(table, RunTable) and table.rows:
                _write_table(table.add_notes(), directory / "tables")
        write_file(directory / "tables/documents.csv", _BOM + tables.format_documents_csv(viewer_runs, statistics))
    svgs = {}
    for chart, (files, svgs[chart.name]) in zip(charts, rendered_charts, strict=True):
        for extension, data in (files | {"txt": f"{chart.title}. {chart.caption}\n".encode()}).items():
            write_file(directory / f"figures/{chart.name}.{extension}", data)

    rankings = [rankings[0] for content in contents for rankings in content.rankings.values()]
    page = render_page(
        "report/page.html",
        contents=contents,
        svgs=svgs,
        all_runs=all_runs,
        excluded=excluded,
        signatures={run.label: format_signature(run.signature) for run in runs},
        problems=found.problems,
        labels=labels,
        method=METHOD,
        page_data={
            "runs": list(viewer_runs.values()),
            "defaultRun": next((entry.run.label for board, _ in rankings for entry in board.entries), None),
            "chunkSize": _CHUNK_SIZE,
            "withoutText": any(run.without_text for run in runs),
        },
    )
    write_file(directory / "index.html", page)
    return Report(
        page=directory / "index.html",
        rankings=[table.add_notes() for _, table in rankings],
        best=[item.add_notes() for item in items if isinstance(item, RunTable) and item.name.startswith("table1")],
        problems=found.problems,
        headlines=[labels.format_headline(leaderboard) for leaderboard, _ in rankings],
        excluded=[f"{run} {reason} ({names})" for run, reason, names in excluded.rows],
        supplements=[item for content in contents for item in content.sections["ranking"] if isinstance(item, Table)],
    )


def _clear_directory(directory: Path, found: Found, will_copy_runs: bool) -> None:
    """Remove what an earlier report wrote, and nothing else. Its marker file is not empty if it copied runs."""
    marker = directory / REPORT_MARK
    has_copied_runs = marker.is_file() and bool(marker.read_bytes())
    is_foreign = not marker.exists() and (directory.is_file() or (directory.is_dir() and any(directory.iterdir())))
    if is_foreign or (will_copy_runs and not has_copied_runs and (directory / PUBLISHED_RUNS).exists()):
        raise ArgevalError(f"{directory} contains files that are not a report's. Give another directory as --output.")
    stale = [directory.resolve() / name for name in ("data", "figures", "tables", *[PUBLISHED_RUNS] * has_copied_runs)]
    if any(run.results_file.resolve().is_relative_to(path) for run in found.runs for path in stale):
        raise ArgevalError(f"A new report in {directory} would replace the runs that it reads. Give another --output.")
    for path in stale:
        shutil.rmtree(path, ignore_errors=True)
    write_file(marker, PUBLISHED_RUNS if will_copy_runs else "")


def _load_runs(found: Found, statistics: RunStatistics, data_directory: Path) -> dict[Run, dict[str, object]]:
    """Read each run once, into `statistics` and the document view's files. Errors are added to `found.problems`.

    Returns the document view's entry for each usable run.
    """
    lock = threading.Lock()

    def load_run(run: Run) -> dict[str, object] | str:
        try:
            samples = run.samples()
            with lock:
                statistics.add_samples(run, samples)
                matrix = statistics.get_matrix(run)
        except ArgevalError as error:
            return str(error)
        # The file names are hashes, so that a page opened before a rebuild cannot load another run's responses.
        documents_name = hash_texts(str(run.without_text), *(sample.identity for sample in samples))
        results_name = hash_texts(documents_name, run.label, str(run.date), format_signature(run.signature))
        if not (documents_file := data_directory / f"{documents_name}.js").exists():
            _write_script(documents_file, [sample.doc for sample in samples])
        ids = (statistics.documents[index]["id"] for index in matrix.documents)
        scores = np.nan_to_num(tables.get_document_scores(matrix), nan=1)  # empty matches empty
        results = {
            "scores": dict(zip(ids, scores.tolist(), strict=True)),
            "parses": [sample.filtered_resps for sample in samples],
        }
        _write_script(data_directory / f"{results_name}.js", results)
        for index, chunk in enumerate(batched(samples, _CHUNK_SIZE, strict=False)):
            _write_script(data_directory / f"{results_name}-{index}.js", [sample.resps for sample in chunk])
        files = {"documents": documents_name, "results": results_name}
        return {"label": run.label, "deviations": list(labels.list_deviations(run)), "problem": run.problem, **files}

    runs = sorted(found.runs, key=lambda run: (run.is_baseline, run.label))
    with ThreadPoolExecutor(2) as pool:  # one thread decodes JSON while the other decompresses, hashes or writes
        entries = dict(zip(runs, pool.map(load_run, runs), strict=True))
    found.problems += [entry for entry in entries.values() if isinstance(entry, str)]
    return {run: entry for run, entry in entries.items() if not isinstance(entry, str)}


def _write_script(path: Path, content: object) -> None:
    """Write `content` as a script, since a page on disk may not fetch JSON."""
    script = bytearray(f'receiveData("{path.stem}",'.encode())
    msgspec.json.Encoder().encode_into(content, script, -1)
    script += b")"
    write_file(path, script)  # type: ignore[arg-type]  # a copy to bytes would take as long as the encoding


def _build_content(study: Study, charts: list[Chart]) -> _Content:
    models = [] if study.is_subset else group_runs(study.corpus_runs, lambda run: run.model).values()
    findings = {labels.format_model(runs): evaluate_findings(runs, study.statistics) for runs in models}
    content = _Content(study, {}, {model: evaluated for model, evaluated in findings.items() if evaluated})
    sections = content.sections
    sections["figures"] += charts
    for results in study.results:
        content.rankings[results.problem] = list(tables.build_ranking_tables(study, results))
        sections["grid"].append(tables.build_grid_table(study, results))
        if results.human:
            sections["ranking"].append(tables.build_ceiling_table(study, results, results.human))
        sections["errors"] += tables.build_confusion_tables(study, results.leaderboard)
        sections["errors"] += tables.build_diagnostic_tables(study, results)
    if not study.is_subset:
        sections["ranking"].append(tables.build_contamination_table(study))
    sections["verdicts"] += tables.build_findings_tables(study, content.findings)
    sections["paper"] += tables.build_paper_tables(study)
    for items in sections.values():
        items[:] = [item for item in items if isinstance(item, Chart) or item.rows]
    return content


def _write_table(table: Table, directory: Path) -> None:
    for extension, text in {"md": table.markdown(), "tex": table.latex(), "csv": _BOM + table.csv()}.items():
        write_file(directory / f"{table.name}.{extension}", text)
