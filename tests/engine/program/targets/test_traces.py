"""Texts that share their words are told apart by what reached the model."""

import pytest

from optimizer import Step
from optimizer.engine.program.targets import Tracer

RULES = "You work for Fernleaf Cycles, a bicycle shop.\nNever promise a refund or a date.\n"
TEXTS = {
    "sums.md": RULES + "Do the sum.",
    "sorry.md": RULES + "Say sorry.",
    "rules.md": RULES,
    "sums.j2": "{% if rules %}" + RULES + "{% endif %}Work out {{ sum }} with care.",
    "sorry.j2": "{% if rules %}" + RULES + "{% endif %}Be sorry for {{ fault }} at once.",
    "parts.md": "## For the model\nAnswer each question in full, as well as you can.\n## For us\nAsk Sales.",
}


@pytest.fixture
def tracer(program):
    def marking(*names):
        markers = "".join(f"optimize(File({name!r}), name={name!r})\n" for name in names)
        source = program(markers, TEXTS, "from optimizer import File, optimize\n")
        return Tracer(source.targets, source.root)

    return marking


def saying(*texts):
    return [Step("model", "m", {"messages": [{"role": "user", "content": text}]}) for text in texts]


@pytest.mark.parametrize(
    ("requests", "sent"),
    [
        ([TEXTS["sums.md"]], {"sums.md"}),
        ([RULES], {"rules.md"}),
        ([TEXTS["sums.md"], TEXTS["sorry.md"]], {"sums.md", "sorry.md"}),
        ([TEXTS["sums.md"], RULES + "What is 1 + 1?"], {"sums.md", "rules.md"}),
        ([RULES + "Work out 1 + 1 with care."], {"sums.j2"}),
        (["Be sorry for the delay at once."], {"sorry.j2"}),
        ([TEXTS["parts.md"].partition("## For us")[0]], {"parts.md"}),
        (["Hello."], set()),
    ],
)
def test_shared_lines_count_for_the_text_that_explains_them_best(tracer, requests, sent):
    assert tracer(*TEXTS).sent({}, saying(*requests)) == sent


def test_a_text_does_not_pass_for_one_that_is_not_marked(tracer):
    assert tracer("sorry.md").sent({}, saying(TEXTS["sums.md"])) == set()


@pytest.mark.parametrize("rewrite", [TEXTS["sums.md"] + "\nShow your steps.", RULES])
def test_a_rewrite_is_not_sent_while_its_old_text_arrives(tracer, rewrite):
    assert tracer("sums.md").sent({"sums.md": rewrite}, saying(TEXTS["sums.md"])) == set()
    assert tracer("sums.md").sent({"sums.md": rewrite}, saying(rewrite)) == {"sums.md"}
