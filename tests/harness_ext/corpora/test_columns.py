from importlib.resources import files

import pytest

from harness_ext import ArgevalError
from harness_ext.corpora import load_corpus
from support.running import evaluate, samples, scores

ROWS = """Nice paper.\tO\tO\tReview\t7
<sep> Why this?\tB-Review\tB-1\tReview\t7
And that?\tI-Review\tI-1\tReview\t7
Thanks.\tO\tO\tReply\t7
A stray line.\tI-Reply\tI-1\tReply\t7
Because.\tB-Reply\tB-1\tReply\t7
Also because.\tB-Reply\tB-1\tReply\t7
"""
REVIEWS = """The paper is clear.\tO\tO\tReview\tpond-1
Why one season?\tB-Review\tB-1\tReview\tpond-1
Autumn may differ.\tI-Review\tI-1\tReview\tpond-1

The figures lack error bars.\tB-Review\tB-1\tReview\tpond-2
I enjoyed reading it.\tO\tO\tReview\tpond-2
"""
SAMPLE = files("harness_ext.corpora") / "sample_data"


def read_corpus(tmp_path, content):
    path = tmp_path / "mine.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_corpus("custom", str(path)).test()


def test_columns_give_tags_paragraphs_and_pairs(tmp_path):
    [document] = read_corpus(tmp_path, ROWS)
    review, reply = document["passages"]
    assert (review["tags"], reply["tags"], review["paragraphs"]) == ("OBI", "OOBB", [1])
    assert document["pairs"] == [([1, 2], [2]), ([1, 2], [3])]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + ROWS.replace("\n", "\r\n"),
        ROWS.encode("utf-16"),
        ROWS.replace("\n", "\teasy\n"),
        "\n\n" + ROWS + "\t\t\t\t\n\n",
        ROWS.replace("Review", "review").replace("B-", "b-").replace("\n", "\t\n"),
        "sentence\ttag\tpair\trole\tsubmission\n" + ROWS,
        "".join('"' + row.replace("\t", '"\t"') + '"\n' for row in ROWS.splitlines()),
        "Labels, second round\n\nsentence\ttag\tpair\trole\tsubmission\n" + ROWS,
        ROWS.replace("Thanks.", " \nThanks.").replace("Because.", "\t\t\t\t\nBecause."),
        ROWS.replace("\t", ";") + ";;;;\n",
        ROWS.replace("\t", ",").replace("Nice paper.", '"Nice\npaper."'),
    ],
)
def test_editors_and_spreadsheets_versions_are_equivalent(tmp_path, content):
    assert read_corpus(tmp_path, content) == read_corpus(tmp_path, ROWS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (ROWS.replace("\t", " "), "line 1: expected five columns"),
        (ROWS.replace("O\tO\tReview", "?\t?\tReview"), "line 1: expected five columns"),
        (ROWS.replace("Reply\t7", "Reply\t8"), "line 4: the submission is '8', but '7' on line 1"),
        (ROWS.replace("I-1\tReview", "B-1\tReview"), "line 3: the two tags disagree"),
        (ROWS.replace("And that", "\nAnd that"), "lines 1 to 2.*blank line"),
        (REVIEWS.replace("Autumn", "\nAutumn"), "lines 1 to 2.*blank line"),
        (ROWS.partition("Thanks.")[2], "line 1: this reply has no review"),
        ("T1\tClaim 0 22\tCities should ban cars\nR1\tsupports Arg1:T2 Arg2:T1\n", 'brat.*{"id": .*"tags"'),
        ("1\tCities\tB-Claim\n2\tshould\tI-Claim\n", 'CoNLL.*{"id": .*"tags"'),
        ("-DOCSTART- -X- O\n\nCities NNS B-Claim\n", 'CoNLL.*{"id": .*"tags"'),
    ],
)
def test_bad_files_are_named_with_line_and_cause(tmp_path, content, message):
    with pytest.raises(ArgevalError, match=f"mine.txt.*{message}"):
        read_corpus(tmp_path, content)


def test_a_review_after_a_reply_begins_a_pair_even_without_a_blank_line(tmp_path):
    assert read_corpus(tmp_path, ROWS + ROWS) == read_corpus(tmp_path, f"{ROWS}\n{ROWS}")


def test_exemplars_never_come_from_the_evaluated_documents(tmp_path):
    first, *_ = (SAMPLE / "dev.txt").read_text("utf-8").split("\n\n")
    renamed = "\n".join(line.rpartition("\t")[0] + "\tother" for line in first.split("\n"))
    (tmp_path / "mine.txt").write_text(renamed, "utf-8")
    results = evaluate(
        "baseline-oracle", "custom_ape_indices", metadata={"data": tmp_path / "mine.txt", "exemplar_data": "sample"}
    )
    [sample] = samples(results)
    assert sample["arguments"][0][0].count(sample["doc"]["passages"][0]["lines"][0]) == 1
    assert scores(results)["pair_f1"] == 1
    with pytest.raises(ArgevalError, match="has 0 exemplars"):
        evaluate(
            "baseline-oracle", "custom_am_bio", metadata=dict.fromkeys(["data", "exemplar_data"], SAMPLE / "dev.txt")
        )


def test_a_custom_task_needs_its_file():
    with pytest.raises(ArgevalError, match='"data"'):
        evaluate("baseline-oracle", "custom_am_bio")


@pytest.mark.parametrize("content", [REVIEWS, REVIEWS.replace("\n\n", "\n"), REVIEWS.replace("pond-2", "pond-1")])
def test_reviews_without_replies_are_am_documents(tmp_path, content):
    (path := tmp_path / "reviews.tsv").write_text(content)
    results = evaluate("baseline-oracle", "custom_am_bio_0shot", metadata={"data": path})
    assert [sample["doc"]["passages"][0]["tags"] for sample in samples(results)] == ["OBI", "BO"]


def test_a_file_may_mix_reviews_with_and_without_replies(tmp_path):
    documents = read_corpus(tmp_path, f"{REVIEWS}\n{ROWS}")
    assert [len(document["passages"][1]["lines"]) for document in documents] == [0, 0, 4]
