"""What a second review says of the first one's findings."""

import json

import pytest

from support.model_server import HttpError
from support.review import AFTER, BEFORE, answer, commit, finding, shown

OLD = [finding(5, severity="error", message=word) for word in ("One.", "Two.", "Three.")]


@pytest.fixture
def second(scratch):
    base = commit(scratch, {"a.txt": BEFORE})
    first = commit(scratch, {"a.txt": AFTER})
    commit(scratch, {"b.txt": "b\n"})

    def run(earlier, *flags):
        file = scratch.write("../earlier.json", earlier)
        return scratch.run("review", "--base", base, "--since", first, "--earlier", file, *flags)

    return run


def verdicts(statuses, *findings):
    judged = [{"id": id_, "status": status} for id_, status in statuses.items()]
    return json.dumps(json.loads(answer(*findings)) | {"earlier": judged})


def statuses(finished):
    return [each["status"] for each in json.loads(finished.stdout)["earlier"]]


@pytest.mark.parametrize("format_", ["text", "github"])
def test_each_is_mended_still_there_or_not_judged(model, second, format_):
    model.script = verdicts({1: "mended", 2: "stands", 9: "mended"})
    said = second({"findings": OLD}, "-o", format_).stdout.replace("\\\\", "")
    assert "No new findings. Earlier findings: 1 still there, 1 not judged, 1 mended." in said
    for label, word in [("mended", "One"), ("still there", "Two"), ("not judged", "Three")]:
        assert f"Earlier, {label}: a.txt:5: error: {word}." in said
    assert "5 +|five" in model.requests[0].user_texts[0]


def test_the_gate_fails_until_each_is_mended_however_many_pushes_it_takes(model, second):
    report = {"findings": OLD[:2], "unplaced": OLD[2:]}
    for judged, expected, code in [
        ({1: "mended", 2: "stands"}, ["mended", "stands", "unjudged"], 1),
        ({1: "mended"}, ["mended", "unjudged"], 1),
        ({1: "mended"}, ["mended"], 0),
    ]:
        model.script = verdicts(judged)
        finished = second(report, "-o", "json", "--fail-on", "error")
        assert (statuses(finished), finished.returncode) == (expected, code)
        report = finished.stdout


def test_with_nothing_new_they_still_count(model, second):
    finished = second({"findings": OLD}, "--since", "HEAD", "--fail-on", "error")
    assert (finished.returncode, model.requests) == (1, [])
    assert "Earlier ones among them: 3" in finished.stderr


def test_one_that_is_told_again_stands_and_counts_once(model, second):
    model.script = verdicts({1: "mended"}, OLD[0])
    finished = second({"findings": OLD[:1]}, "-o", "json", "--fail-on", "error")
    assert statuses(finished) == ["stands"] and "error: 1. [findings]" in finished.stderr


def test_a_part_that_sees_the_fault_outweighs_one_that_does_not(scratch, model, second):
    commit(scratch, {"b.txt": f"{'x' * 90}\n" * 600})
    model.script = lambda request: verdicts(
        {1: "stands" if shown(request)["b.txt"][0][0] == 1 else "mended"}
    )
    assert statuses(second({"findings": [finding(1, "b.txt")]}, "-o", "json")) == ["stands"]
    assert len(model.requests) == 2


def test_after_an_incomplete_review_the_whole_change_is_reviewed(scratch, model, second):
    model.play(answer(finding(999)), HttpError(400), answer())
    first = second({"findings": []}, "-o", "json")
    assert (first.returncode, json.loads(first.stdout)["incomplete"]) == (1, True)
    said = second(first.stdout, "--since", "HEAD").stdout
    assert "because the earlier review was incomplete" in said
    assert list(shown(model.requests[-1])) == ["a.txt", "b.txt"]
    refused = scratch.run("review", "--since", "HEAD", "--earlier", "../earlier.json")
    assert refused.returncode == 1 and "Add --base" in refused.stderr


@pytest.mark.parametrize(
    ("content", "said"),
    [
        ("", "not valid JSON"),
        ("[]", 'not an object with "findings"'),
        ({"findings": [finding(None)]}, 'entry 1 of "findings" has no whole number'),
        ({"findings": [finding(severity=["high"])]}, 'no "severity" among error'),
        (b"\xff\xfe{", "not saved as UTF-8"),
    ],
)
def test_a_bad_file_is_refused(model, second, content, said):
    finished = second(content)
    assert (finished.returncode, model.requests) == (1, []) and said in finished.stderr
