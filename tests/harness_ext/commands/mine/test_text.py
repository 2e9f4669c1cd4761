from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness_ext.commands.mine.text import split_paragraphs


def split_sentences(source, is_latex=False):
    return [
        sentence for paragraph in split_paragraphs(source, is_latex=is_latex)[0] for sentence in paragraph.sentences
    ]


def get_model_lines(source, is_latex=False):
    return [sentence.plain or sentence.text for sentence in split_sentences(source, is_latex)]


@pytest.mark.parametrize(
    "marked",
    [
        "Lee et al. (2020) show it.¦ It follows Smith et al.¦ We disagree.",
        "See Eq. (3) and Eqs. 4-5, cf. Thm. 2.¦ The proof is in App. B.¦ It is long, e.g. Lemma 1 takes a page.",
        "Weaknesses:¦\n1. Too slow.¦ Much too slow¦\n2) Unclear¦\n- a dash¦\n  * nested¦\n(a) lettered",
        "## Heading¦\nText that an editor has wrapped at some column, so that it goes on in\nTable 2 and then ends.",
        "> Why is it so?¦\n> Is it\n> tuned?¦\nIt is tuned.",
        "**Q1: Why so?**¦ Because 3.5% is little.¦ **Really.**¦\n\nNaïve — résumé.¦ 你好。",
        "Two faults:¦ (1) it is slow;¦ and (2) it is wrong.¦ (3) Eq. (2) is odd, as (4) shows.",
        "It assumes\n$$\na = b.\n+ c\n$$\nwhich fails.¦ So $x. Y$ and `a. B` stay whole.",
        "It costs $5.¦ That is $4 too much.¦ Hence E. coli grows.",
        "| a | c |¦\n| 1 | 2 |",
    ],
)
def test_sentence_boundaries(marked):
    found = [sentence.text for sentence in split_sentences(marked.replace("¦", ""))]
    assert found == [piece.strip() for piece in marked.split("¦")]


def test_brackets_and_abbreviations_of_other_fields():
    assert len(split_sentences((Path(__file__).parent / "files/splitting.txt").read_text("utf-8"))) == 6


@pytest.mark.parametrize(
    "source",
    ["1. **Too slow.** See *Table 2*.", "### 1. Too slow.\nSee\xa0_Table 2_.", "1. <b>Too slow.</b> See __Table 2__."],
)
def test_the_model_reads_no_markup(source):
    assert get_model_lines(source) == ["1. Too slow.", "See Table 2."]


@pytest.mark.parametrize("source", ["Is <unk> 2 * 3 * 4 or 3*4*5 in a_b_c?", "It needs n<p but has n>p, and no <br>."])
def test_text_that_resembles_markup_is_kept(source):
    assert get_model_lines(source) == [source]


def test_latex():
    source = r"""\documentclass{article}\newcommand{\x}{Preamble}
\begin{document}
\section*{Minor} Lee~\cite{m} says 50\% of
it. % private
\begin{enumerate}\item \emph{Is} $a. B$ so? \item Then \[ x = 1 \] holds in 95% of cases.\end{enumerate}
\end{document}"""
    expected = ["Minor", "Lee m says 50% of it.", "1. Is $a. B$ so?", r"2. Then \[ x = 1 \] holds in 95% of cases."]
    assert get_model_lines(source, is_latex=True) == expected
    assert split_paragraphs(source)[1] == ["private"]


PIECES = ["Word ", "é😀", ". ", "? ", "\n", "\n\n", "1. ", "> ", "**", "*", "Eq. ", '"', "(", ")", " ", "\t", "\u2029"]
PIECES += ["$", "$$", "`", "# ", "|", "{", "}", "[", "]", "<b>", "\\textbf{", "\\item ", "\\begin{quote}", "\0", "==="]


@pytest.mark.parametrize("is_latex", [False, True])
@given(source=st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_no_word_is_lost_and_offsets_point_into_the_source(is_latex, source):
    sentences = split_sentences(source, is_latex)
    assert all(before.end <= after.start for before, after in pairwise(sentences))
    assert all(source[sentence.start : sentence.end] == sentence.text for sentence in sentences)
    assert sum(sentence.text.count("Word") for sentence in sentences) == source.count("Word")
