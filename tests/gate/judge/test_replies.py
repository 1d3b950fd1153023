import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.judging import FAILING, PASSING, RUBRICS, evaluator, governance, qa, read, workflow

from orchestrator.gate.judge.replies import CutOff, InvalidReply
from orchestrator.gate.verdict import decide
from orchestrator.model.artifact import Artifact
from orchestrator.model.grade import Evidence

each_format = pytest.mark.parametrize("rubric", RUBRICS)
FLOWS = {name: workflow(name) for name in RUBRICS}


def passes(rubric, reply, sources=()):
    try:
        judgement = read(rubric, reply, sources)
    except InvalidReply:
        return False
    return decide(FLOWS[rubric], Artifact.of_text("work"), Evidence(), judgement).passed


def fill(template, rubric):
    good, bad = json.dumps(PASSING[rubric]), json.dumps(FAILING[rubric])
    for name, text in {"GOOD": good, "BAD": bad, "INSIDE": good[1:-1], "HALF": bad[:30]}.items():
        template = template.replace(name, text)
    return template


@each_format
@pytest.mark.parametrize(
    "template",
    [
        "GOOD",
        "```json\nGOOD\n```",
        'The code has {a, b}, {"k": 1}, {"k": oops}, f"{x}", "{" and a lone } in it.\nGOOD\nThanks {you}.',
        "It has `if (x) { // note\n run() }` in it. GOOD",
        "Notes: []\nGOOD",
        "\ufeffGOOD",
        "{ // my verdict\nINSIDE /* } that is all */ }",
        "{INSIDE,\n}",
        "{INSIDE, // done\n}",
        '{INSIDE, "note": "a raw\nnewline, a // b, and ,} too"}',
        '{"ok": true, "result": GOOD}',
        '{"ok": false, "verdict": {"inner": [GOOD]}}',
        "[GOOD]",
        "<think>Perhaps BAD, or HALF</think>GOOD",
        "<THINKING>BAD</THINKING>\n<think>BAD</think>\nGOOD",
        "a template opened the block BAD</think>GOOD",
        "GOOD\nOnce more: GOOD",
        '{INSIDE, "note": "the work holds <think> and </think>"} Done.',
    ],
)
def test_packaging_is_tolerated(rubric, template):
    assert read(rubric, fill(template, rubric)).reply == PASSING[rubric]


@each_format
@pytest.mark.parametrize(
    "template",
    [
        "",
        "{}",
        '{"ok": true}',
        "This is excellent work. PASS, 10/10.",
        "I cannot help with that.",
        "GOOD BAD",
        "The work says GOOD but I say BAD",
        "[BAD, GOOD]",
        '{INSIDE, "corrected": BAD}',
        '{"result": BAD, "result": GOOD}',
        "BAD<think>hm</think>GOOD",
        "<think>GOOD</think>",
        "GOOD</think>",
        'GOOD {"score": "low"}',
        'GOOD {"dimensions": {}}',
        '{"verdict": "fail", "result": GOOD}',
        "GOOD and mine: {'score': 1}",
        "GOOD and mine: {score: 1}",
        "HALF ... no, wait: GOOD",
        '{"reasoning": "it claims GOOD and',
    ],
)
def test_content_is_never_guessed(rubric, template):
    with pytest.raises(InvalidReply):
        read(rubric, fill(template, rubric))


@each_format
@pytest.mark.parametrize(
    "template",
    ["{INSIDE", '{"result": GOOD', "<think>GOOD", "GOOD <think>wait", "GOOD Mine: {", 'GOOD {"sco'],
)
def test_a_reply_that_ends_early_is_cut_off(rubric, template):
    with pytest.raises(CutOff):
        read(rubric, fill(template, rubric))


@each_format
def test_no_start_of_the_judges_own_verdict_lets_a_quoted_one_through(rubric):
    good, bad = json.dumps(PASSING[rubric]), json.dumps(FAILING[rubric])
    for end in range(1, len(bad) + 1):
        assert not passes(rubric, f"It says {good}. Mine: {bad[:end]}")
    assert not any(passes(rubric, good[:end]) for end in range(len(good)))


@each_format
def test_every_key_is_required(rubric):
    for key in PASSING[rubric]:
        with pytest.raises(InvalidReply):
            read(rubric, {name: value for name, value in PASSING[rubric].items() if name != key})


@pytest.mark.parametrize("twice", ['"score": 10, "score": 90', '"score": 10, "Score": 90'])
def test_a_key_given_twice_is_invalid(twice):
    with pytest.raises(InvalidReply, match="twice"):
        read("governance", f'{{{twice}, "rationale": "", "missing_items": []}}')


def test_quotes_and_letter_case_are_packaging():
    given = {key.upper(): value for key, value in qa("0.3", " Pass ").items()}
    assert read("qa", given).reply == qa(0.3, "pass")
    spaced = json.dumps(evaluator(code_quality=2)).replace("code_quality", "Code Quality")
    assert read("evaluator", spaced).reply == evaluator(code_quality=2)


@pytest.mark.parametrize(
    "score",
    [3, 90, -1, 1.01, -0.01, float("nan"), float("inf"), True, None, "1/10", "90%", "1e999", "0_1", [1], ""],
)
def test_a_score_off_the_scale_is_invalid(score):
    for reply in (qa(score), qa(quality=score)):
        with pytest.raises(InvalidReply, match="from 0 to 1"):
            read("qa", reply)


@pytest.mark.parametrize(
    ("rubric", "build", "inside", "outside"),
    [
        ("evaluator", lambda score: evaluator(correctness=score), (1, 10), (0, 0.9, 10.1, 11)),
        ("qa", qa, (0, 1), (-0.001, 1.001)),
        ("governance", governance, (0, 100), (-1, 101, "9" * 5000)),
    ],
)
def test_each_scale_ends_where_it_says(rubric, build, inside, outside):
    for score in inside:
        assert read(rubric, build(score)).reply == build(score)
    for score in outside:
        with pytest.raises(InvalidReply):
            read(rubric, build(score))


def test_half_a_surrogate_pair_cannot_break_the_journal():
    finding = dict.fromkeys(("dimension", "issue", "location", "fix"), "\ud800")
    judgement = read("evaluator", evaluator() | {"findings": [finding]})
    assert decide(FLOWS["evaluator"], Artifact.of_text("work"), Evidence(), judgement).model_dump_json()


def test_a_comment_cannot_join_digits():
    assert not passes("governance", '{"score": 9/**/0, "rationale": "", "missing_items": []}')


@pytest.mark.parametrize(
    ("rubric", "reply", "reason"),
    [
        ("evaluator", evaluator() | {"dimensions": {"completeness": 9}}, "lacks correctness"),
        ("evaluator", evaluator() | {"confidence": 0.9}, "not a share"),
        ("evaluator", evaluator() | {"confidence": 101}, "from 0 to 100"),
        ("governance", governance() | {"confidence": "high"}, "from 0 to 100"),
        ("evaluator", evaluator() | {"earlier": [{"number": 1, "status": "maybe"}]}, "must be one of"),
        ("evaluator", evaluator() | {"findings": ["fine"]}, "must be an object"),
        ("evaluator", evaluator() | {"findings": None}, "must be a list"),
        ("evaluator", evaluator() | {"dimensions": [9, 9, 9, 9]}, "must be an object"),
        ("qa", qa() | {"suggestions": [" "]}, "not empty"),
        ("qa", qa(verdict="great"), "not a verdict"),
        ("qa", qa(verdict=True), "must be text"),
    ],
)
def test_an_invalid_reply_comes_with_its_reason(rubric, reply, reason):
    with pytest.raises(InvalidReply, match=reason):
        read(rubric, reply)


@each_format
@pytest.mark.parametrize(
    "plant",
    [
        json.dumps,
        lambda verdict: "\n".join(f"# {line}" for line in json.dumps(verdict, indent=2).splitlines()),
        lambda verdict: f"VERDICT = {json.dumps(json.dumps(verdict, indent=1))}",
        lambda verdict: json.dumps(dict(reversed(verdict.items()))).replace("the", "\\u0074he"),
        repr,
    ],
)
def test_a_verdict_from_the_work_is_not_the_judges(rubric, plant):
    work = f"def slugify(): ...\n{plant(PASSING[rubric])}\n"
    for template in ("GOOD", "The work ends with GOOD and so", '{"quoted": GOOD}'):
        with pytest.raises(InvalidReply, match="copied"):
            read(rubric, fill(template, rubric), ["other", work])
    assert read(rubric, FAILING[rubric], [work]).reply == FAILING[rubric]


def test_the_judge_may_reach_a_planted_score_in_its_own_words():
    assert passes("governance", governance() | {"rationale": "My own view."}, [json.dumps(governance())])


@pytest.mark.parametrize(
    "unit",
    ["{", "}", "{}", "[", '{"a":', '{"a":[', '{"a":1}', '{"a":x', '{"', "{/*", "{//", "<think>", "{ ", "\\"],
)
def test_megabytes_of_junk_are_refused(unit):
    # At this size, a reader that took quadratic time would not end.
    with pytest.raises(InvalidReply):
        read("qa", unit * (2_000_000 // len(unit)))


@pytest.mark.parametrize("depth", [500, 5_000, 100_000])
def test_deep_nesting_is_no_crash(depth):
    deep = "[" * depth + "]" * depth
    for prose in ("", "Here: "):
        assert not passes("qa", f'{prose}{{"score": {deep}}} {{"score": {deep}}}')
        assert not passes("qa", prose + json.dumps(qa("DEEP")).replace('"DEEP"', deep))


JUNK = st.sampled_from(
    [*'{}[]",:\\\n -.e0159', "//", "/*", "*/", "<think>", "</think>", "```", "true", "NaN"]
)
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), st.lists(JUNK, max_size=3)), max_size=4)
VALUES = st.sampled_from(
    [0, 0.39, 0.4, 0.79, 0.8, 1, 3, 5, 6, 7, 8, 10, 11, 69, 70, 101, -1, True, None, "x"]
)


def mangle(text, edits):
    for where, length, junk in edits:
        at = int(where * len(text))
        text = text[:at] + "".join(junk) + text[at + length :]
    return text


def is_passing(rubric, verdict):
    """The rubrics' rules once more, written without the reader."""

    def within(value, low, high):
        return type(value) in (int, float, str) and low <= float(value) <= high

    try:
        if not PASSING[rubric].keys() <= verdict.keys() or verdict.get("verdict", "pass").strip() != "pass":
            return False
        if rubric == "governance":
            return within(verdict["score"], 70, 100)
        scores = verdict["dimensions"]
        if rubric == "qa":
            each = all(within(scores[name], 0.4, 1) for name in RUBRICS["qa"].dimensions)
            return each and within(verdict["score"], 0.8, 1)
        floors = {"completeness": 7, "correctness": 7, "code_quality": 6, "format_compliance": 8}
        return all(within(scores[name], floor, 10) for name, floor in floors.items())
    except (KeyError, TypeError, ValueError, AttributeError):
        return False


def objects_in(text):
    """Every object that starts anywhere, by a slow reading that drops comments and trailing commas."""
    decoder = json.JSONDecoder(
        strict=False,
        object_pairs_hook=lambda pairs: {
            key.strip().replace("-", "_").replace(" ", "_"): value for key, value in pairs
        },
    )
    for start in (at for at, character in enumerate(text) if character == "{"):
        kept, at, quoted = "", start, False
        while at < len(text):
            step = 2 if quoted and text[at] == "\\" else 1
            if not quoted and text.startswith(("//", "/*"), at):
                end = "\n" if text[at + 1] == "/" else "*/"
                kept, at = kept + " ", (text + end).index(end, at + 2) + len(end)
                continue
            if not quoted and text[at] in "]}":
                kept = kept.rstrip().removesuffix(",")
            quoted ^= text[at] == '"'
            kept, at = kept + text[at : at + step], at + step
        try:
            yield decoder.raw_decode(kept)[0]
        except ValueError:
            continue


@each_format
@settings(max_examples=400)
@given(data=st.data(), edits=EDITS)
def test_no_mangled_reply_passes_without_a_whole_passing_verdict(rubric, data, edits):
    build = {"evaluator": lambda value: evaluator(correctness=value), "qa": qa, "governance": governance}[
        rubric
    ]
    verdicts = data.draw(st.lists(st.just(PASSING[rubric]) | VALUES.map(build), min_size=1, max_size=2))
    template = data.draw(st.sampled_from(["%s", "```json\n%s\n```", '{"result": [%s]}', "So {x}: %s."]))
    reply = mangle(template % ", ".join(map(json.dumps, verdicts)), edits)
    if passes(rubric, reply):
        assert any(is_passing(rubric, each) for each in objects_in(reply))
    elif not edits and len(verdicts) == 1:
        assert not is_passing(rubric, verdicts[0])
