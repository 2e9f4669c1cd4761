"""Compiling tables with pdfLaTeX."""

import re
import shutil
import subprocess

import pytest

ONE_COLUMN = r"\documentclass{article}\usepackage{graphicx}"
# The page geometry of ACL's style, without any package.
TWO_COLUMNS = (
    r"\documentclass[11pt,a4paper,twocolumn]{article}\setlength{\textwidth}{16cm}\setlength{\columnsep}{0.6cm}"
    r"\setlength{\textheight}{24.7cm}\setlength{\oddsidemargin}{0cm}\setlength{\topmargin}{-1.5cm}"
)


def compile_tables(sources, directory, preamble=TWO_COLUMNS):
    """Write paper.pdf to `directory`, and return pdfLaTeX's warnings about overfull boxes and oversized floats."""
    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex on PATH")
    body = "\\clearpage\n".join(sources)
    (directory / "paper.tex").write_text(f"{preamble}\n\\begin{{document}}\n{body}\\end{{document}}\n", "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper.tex"]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, errors="replace", timeout=120)
    assert process.returncode == 0, process.stdout[-2000:]
    return re.findall("Overfull.*|Float too large.*", process.stdout)
