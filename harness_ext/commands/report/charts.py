"""A chart specification, and its rendering by matplotlib: PDF and PNG for papers, and SVG for the page."""

import io
import itertools
import re
import textwrap
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import ceil, nan
from typing import Any, NamedTuple
from xml.etree import ElementTree

lazy import matplotlib
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.lines import Line2D
lazy from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from harness_ext.analysis.ranking import Exclusion
from harness_ext.commands.output.tables import escape_control_characters
from harness_ext.metrics.statistics import Interval

# Mostly Okabe and Ito's palette. Markers differ too, for print and for color-blind readers.
_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#000000", "#9370cc", "#8c8c31")
_MARKERS = {"o": "●○", "s": "■□", "^": "▲△", "D": "◆◇", "v": "▼▽", "<": "◀◁", ">": "▶▷", "*": "★☆"}
_BASELINE_DASHES = {(6, 2): "– –", (1, 2): "· · ·", (6, 2, 1, 2): "– · –", (2.5, 2.5): "- - -"}
_CSS_VARIABLES = {"#000000": "text", "#ffffff": "background", "#e0e0e0": "border", "#0072b2": "predicted"}
# STIX ships with matplotlib and matches a paper's Times. Many venues reject the default Type 3 fonts.
_RC_PARAMS: Any = {
    "font.family": "STIXGeneral",
    "font.size": 8.5,
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "argeval",
    "axes.titlesize": 9.5,
    "axes.titley": 1,
    "axes.axisbelow": True,
    "grid.color": "#e0e0e0",
    "xtick.bottom": False,
    "ytick.left": False,
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
}
# In inches. One panel fits a column of a two-column paper, and two fit its text width.
_PANEL_WIDTH, _PLOT_HEIGHT, _TOP_MARGIN, _LEGEND_ROW_HEIGHT = 3.2, 1.5, 0.4, 0.18


class Point(NamedTuple):
    position: float
    """The index of a category, or a value on a logarithmic axis."""
    score: Interval
    run_label: str


@dataclass(frozen=True)
class Series:
    label: str
    style_index: int
    """Selects the color and the marker, of which there are 64 combinations."""
    points: list[Point]
    has_line: bool = True
    is_hollow: bool = False
    is_faint: bool = False
    """A faint series has no error bars and no legend entry."""

    @property
    def line_style(self) -> dict[str, Any]:
        cycle, index = divmod(self.style_index, len(_COLORS))
        return {
            "color": _COLORS[index],
            "marker": list(_MARKERS)[(index + cycle) % len(_MARKERS)],
            "markersize": 4,
            "markerfacecolor": "#ffffff" if self.is_hollow else _COLORS[index],
            "linestyle": "none" if not self.has_line else "--" if self.is_hollow else "-",
            "linewidth": 1.2,
            "alpha": 0.3 if self.is_faint else 1,
        }


@dataclass(frozen=True)
class Panel:
    title: str
    metric: str
    axis_label: str
    categories: list[str]
    """The tick labels of the position axis, which is logarithmic if there are none."""
    series: list[Series]
    baselines: dict[str, float] = field(default_factory=dict)
    """Scores by name, each drawn as a dashed line."""


@dataclass(frozen=True)
class Chart:
    """A figure of scores. Panels of the same metric have the same score axis."""

    name: str
    title: str
    caption: str
    panels: list[Panel]
    excluded: list[Exclusion]
    is_horizontal: bool = False
    """Whether the score axis is horizontal."""

    @property
    def legend(self) -> list[Series]:
        by_label = {series.label: series for panel in self.panels for series in panel.series if not series.is_faint}
        return sorted(by_label.values(), key=lambda series: (series.style_index, series.is_hollow))

    @property
    def baseline_styles(self) -> dict[str, dict[str, Any]]:
        names = sorted({name for panel in self.panels for name in panel.baselines})
        patterns = zip(names, itertools.cycle(_BASELINE_DASHES), strict=False)
        return {name: {"color": "#777777", "linewidth": 1, "dashes": dashes} for name, dashes in patterns}

    @property
    def html_legend(self) -> Iterator[tuple[str, str, str]]:
        """The symbol, CSS color and label of each legend entry. As text, a legend can wrap on a narrow screen."""
        for series in self.legend:
            style = series.line_style
            yield _MARKERS[style["marker"]][series.is_hollow], _use_theme_colors(style["color"]), series.label
        for name, style in self.baseline_styles.items():
            yield _BASELINE_DASHES[style["dashes"]], style["color"], name


def render_chart(chart: Chart) -> tuple[dict[str, bytes], list[str]]:
    """Return the figure's files by extension, and an inline SVG element for each panel."""
    files = {}
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a model's name may be in any script
        figure, view_boxes = _build_figure(chart)
        for extension in ("png", "pdf", "svg"):
            figure.savefig(buffer := io.BytesIO(), format=extension, dpi=200)
            files[extension] = buffer.getvalue()
    svg = files.pop("svg").decode()
    return files, _split_svg(svg, chart, view_boxes)


def _build_figure(chart: Chart) -> tuple[Figure, list[str]]:
    """Return the figure, and each panel's SVG view box. Positions are fixed, since automatic layout is slow."""
    column_count = min(len(chart.panels), 2)
    styles = {series.label: series.line_style for series in chart.legend} | chart.baseline_styles
    labels = [_truncate_label(label, 64 if column_count > 1 else 55) for label in styles]
    legend_column_count = max(1, 60 * column_count // (max(map(len, labels)) + 12))

    category_count = max(len(panel.categories) for panel in chart.panels)
    label_length = max((len(label) for panel in chart.panels for label in panel.categories), default=0)
    is_rotated = not chart.is_horizontal and category_count * label_length > 48
    left, bottom, plot_height = 0.5, 0.8 if is_rotated else 0.45, _PLOT_HEIGHT
    if chart.is_horizontal:
        left = 0.2 + 0.055 * min(label_length, 30)
        plot_height = category_count * (0.16 + 0.04 * len(chart.legend))
    panel_height = _TOP_MARGIN + plot_height + bottom
    width = column_count * _PANEL_WIDTH
    height = ceil(len(chart.panels) / column_count) * panel_height
    height += ceil(len(labels) / legend_column_count) * _LEGEND_ROW_HEIGHT + 0.1

    figure, view_boxes = Figure(figsize=(width, height)), []
    for index, panel in enumerate(chart.panels):
        x, top = index % column_count * _PANEL_WIDTH, index // column_count * panel_height
        view_boxes.append(" ".join(f"{72 * inches:g}" for inches in (x, top, _PANEL_WIDTH, panel_height)))
        y, plot_width = height - top - panel_height + bottom, _PANEL_WIDTH - left - 0.12
        bounds = (x + left) / width, y / height, plot_width / width, plot_height / height
        axes = figure.add_axes(bounds, gid=f"panel-{index}")
        axes.xaxis.set_label_coords(0.5, (0.22 - bottom) / plot_height)
        axes.yaxis.set_label_coords(-0.3 / plot_width, 0.5)
        _draw_axes(axes, chart, panel, is_rotated)
        _draw_series(axes, chart, panel)
    handles = [Line2D([], [], **style) for style in styles.values()]
    figure.legend(handles, labels, loc="lower center", ncols=legend_column_count, frameon=False, handlelength=2.6)
    return figure, view_boxes


def _draw_axes(axes: Axes, chart: Chart, panel: Panel, is_rotated: bool) -> None:
    position, score = "yx" if chart.is_horizontal else "xy"
    position_axis, score_axis = (getattr(axes, f"{name}axis") for name in (position, score))
    peers = [other for other in chart.panels if other.metric == panel.metric]
    scores = [value for peer in peers for value in peer.baselines.values()]
    for series in (series for peer in peers for series in peer.series):
        scores += [value for point in series.points for value in point.score if value is not None]
    low, high = 100 * min(scores), 100 * max(scores)
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(max(min(low, high - 2), 0), min(max(high, 2), 100))
    axes.set_title(textwrap.fill(_truncate_label(panel.title, 70), 36))
    axes.set(**{f"{score}ticks": ticks, f"{score}lim": (ticks[0], ticks[-1]), f"{score}label": f"{panel.metric} (%)"})
    axes.set(**{f"{position}label": _truncate_label(panel.axis_label, 50)})
    score_axis.grid()
    if panel.categories:
        limits = (-0.5, len(panel.categories) - 0.5)
        style = {"rotation": 30, "rotation_mode": "anchor", "ha": "right"} if is_rotated else {}
        labels = [_truncate_label(label, 30 if chart.is_horizontal else 16) for label in panel.categories]
        position_axis.set_ticks(range(len(labels)), labels, **style)
        axes.set(**{f"{position}lim": limits[::-1] if chart.is_horizontal else limits})
    else:
        positions = [point.position for series in panel.series for point in series.points]
        axes.set(xscale="log", xlim=(min(positions) / 1.8, max(positions) * 1.8))
        ratio = max(positions) / min(positions)
        position_axis.set_major_locator(LogLocator(subs=(1,) if ratio > 300 else (1, 3) if ratio > 10 else (1, 2, 5)))
        position_axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        position_axis.set_minor_locator(NullLocator())


def _draw_series(axes: Axes, chart: Chart, panel: Panel) -> None:
    def draw_line(points: list[tuple[float, float]], **style: Any) -> None:
        positions, scores = [position for position, _ in points], [100 * score for _, score in points]
        x, y = (scores, positions) if chart.is_horizontal else (positions, scores)
        axes.add_line(Line2D(x, y, clip_on=False, **style))

    for name, score in panel.baselines.items():
        draw_rule = axes.axvline if chart.is_horizontal else axes.axhline
        draw_rule(100 * score, clip_on=False, **chart.baseline_styles[name])
    for row in range(len(panel.categories) + 1) if chart.is_horizontal else ():
        axes.axhline(row - 0.5, color="#e0e0e0", linewidth=0.8, zorder=0, clip_on=False)
    dodge_width = 0.7 if chart.is_horizontal else 0.3 if panel.categories else 0  # so that error bars do not overlap
    for index, series in enumerate(panel.series):
        offset = dodge_width * ((index + 0.5) / len(panel.series) - 0.5)
        bars = [
            (position + offset, bound)
            for position, (_, low, high), _ in series.points
            if low is not None and high is not None and not series.is_faint
            for bound in (low, high, nan)
        ]
        draw_line(bars, color=series.line_style["color"], linewidth=0.8)
        markers = [(point.position + offset, point.score.value) for point in series.points]
        draw_line(markers, gid=f"series-{index}", **series.line_style)


def _use_theme_colors(style: str) -> str:
    return re.sub("|".join(_CSS_VARIABLES), lambda match: f"var(--{_CSS_VARIABLES[match[0]]})", style)


def _split_svg(svg: str, chart: Chart, view_boxes: list[str]) -> list[str]:
    """Return each panel as an element that can wrap on a narrow screen, with theme colors and linked markers."""
    svg = re.sub(r'xmlns(:xlink)?="[^"]*"|(?<=\s)xlink:(?=href="#)', "", svg)
    root, elements = ElementTree.fromstring(svg), []
    for element in root.iterfind(".//*[@style]"):
        element.set("style", _use_theme_colors(re.sub(r"font-family:[^;]*;?", "", element.attrib["style"])))
    for index, (panel, view_box) in enumerate(zip(chart.panels, view_boxes, strict=True)):
        attributes = {"viewBox": view_box, "role": "img", "aria-label": f"{panel.title}: {panel.metric}"}
        (element := ElementTree.Element("svg", attributes)).extend(root.iterfind(f".//g[@id='panel-{index}']"))
        for series_index, series in enumerate(panel.series):
            markers = element.iterfind(f".//g[@id='series-{series_index}']//use")
            for marker, point in zip(markers, series.points, strict=True):
                marker.set("data-run", point.run_label)
                ElementTree.SubElement(marker, "title").text = f"{point.run_label}: {100 * point.score.value:.1f}"
        for group in element.iter("g"):
            group.attrib.pop("id", None)
        elements.append(ElementTree.tostring(element, "unicode"))
    return elements


def _truncate_label(text: str, max_length: int) -> str:
    """Drop the middle of a long label, since model names tend to differ at their ends."""
    text = escape_control_characters(text)
    return text if len(text) <= max_length else f"{text[: max_length // 2 - 1]}…{text[-max_length // 2 :]}"
