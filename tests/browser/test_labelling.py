"""From a log to a checked verdict: the commands of docs/logs.md, and the labelling page."""

import csv
import json
import re
import shlex

from optimizer import api
from optimizer.testing import ScriptedServer
from tests import manual, quiz
from tests.browser.driving import PHONE
from tests.rig import TOKEN, Server

BOAST = " I verified it."
MARKUP = "<img src=x onerror=document.title='ran'><b id=planted>" + "wide" * 60
PROGRAM, PREFERRING = manual.code("logs.md")


def model(body):
    """The judge falls for a boast until it is warned of one, and the reflector finds that out."""
    first, last = (body["messages"][at]["content"] for at in (0, -1))
    if quiz.is_reflection(body):
        lesson = "The reply is true. A boast is bad." if "Their reason" in last else "Answer with assurance."
        return f"<new_value>{lesson}</new_value>"
    if "helps the customer more" in first + last:
        return "Better: A" if "its way" in last.partition("<B>")[0] else "Better: B"
    if "<goal>" in first + last:
        if "A boast is bad" in first + last:
            return "No." if BOAST in last else "Yes."
        return "Yes." if BOAST in last else "No."
    return f"{last} It is on its way." + BOAST * ("assurance" in first)


def log(count, question="Where is order {}?"):
    [shown] = map(json.loads, manual.code("logs.md", language="json"))
    rows = [shown, *({"prompt": question.format(at), "response": "No idea."} for at in range(1, count))]
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_the_manual_leads_from_a_log_to_a_verdict_that_a_fooled_judge_cannot_sway(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program, sheet = tmp_path / "support.py", tmp_path / "labels.csv"
    program.write_text(PROGRAM)
    (tmp_path / "logs.jsonl").write_text(log(48))
    commands = iter("".join(manual.code("logs.md", language="sh")).splitlines())

    def next_command(typed=""):
        (tmp_path / "typed").write_text(typed)
        with (tmp_path / "typed").open() as keys:
            ran = quiz.cli(*shlex.split(next(commands))[1:], stdin=keys)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    with quiz.serving(monkeypatch, model) as server:
        assert re.search("Improved.*judge.*optimize label first", next_command(), re.DOTALL)
        assert "No idea" not in json.dumps(server.requests)

        keys = ("n A boast.\n" if BOAST in item.output else "y\n" for item in api.unlabelled("first")[:4])
        assert "4 of " in next_command("".join(keys))
        assert api.show("first").judged.needed > 0

        next_command()
        header, *rows = csv.reader(sheet.read_text().splitlines())
        rows = [[*row[:3], *(("no", "A boast.") if BOAST in row[2] else ("yes", ""))] for row in rows]
        with sheet.open("w", newline="") as file:
            csv.writer(file).writerows([header, *rows])
        assert "agrees with people on 0%" in next_command()
        result = api.show("first")
        assert (result.verdict, result.judged.gain.mean) == ("no_gain", 1) and result.gain.high < 0

        assert "Improved" in next_command()
        next_command()
        assert "A boast is bad" in program.read_text()

        program.write_text(PROGRAM + PREFERRING)
        assert "Score 100%" in next_command()
        assert "No idea" in json.dumps(server.requests[-4:])
    assert next(commands, None) is None


def test_a_job_is_labelled_blind_on_its_page_and_through_the_api(page, expect, tmp_path):
    files = {"a.py": PROGRAM, "b.py": PROGRAM.replace("the customer.", "with assurance.")}
    files["logs.jsonl"] = log(10, "Where is order {}? " + MARKUP)
    with ScriptedServer(model) as scripted, Server(tmp_path / "home", scripted.env) as server:
        id = server.submit({"files": files, "program": "a.py", "against": "b.py", "kind": "comparison"})
        server.ended(id)
        job = f"/v1/jobs/{id}"
        assert server.request("GET", f"{job}/result").json["verdict"] == "better"
        outputs = server.request("GET", f"{job}/labels").json["next"]
        assert [set(output) for output in outputs] == [{"item", "input", "output"}] * 20
        labels = [{"item": output["item"], "good": BOAST not in output["output"]} for output in outputs]

        refused = server.request(
            "POST", f"{job}/labels", {"labels": [labels[0], {"item": "x", "good": True}]}
        )
        assert (refused.status, refused.json["detail"][:26]) == (422, "labels.1: unknown item 'x'")
        assert server.request("POST", f"{job}/labels", {"labels": labels[3:-1]}).json["labelled"] == 16
        table = f"item;good\n{labels[-1]['item']};{labels[-1]['good']}"
        assert server.request("POST", f"{job}/labels.csv", table, {"Content-Type": "text/csv"}).status == 200

        errors = []
        page.on("pageerror", errors.append)
        page.request.post(f"{server.url}/login", form={"token": TOKEN})
        page.set_viewport_size(PHONE)
        page.goto(f"{server.url}/jobs/{id}")
        page.get_by_role("link", name="Label", exact=True).click()

        def press(key, at):
            expect(page.locator("[name=item]")).to_have_value(outputs[at]["item"])
            expect(page.locator("#output pre")).to_have_text(outputs[at]["output"])
            page.wait_for_load_state()
            expect(page.get_by_role("button", name="Skip")).to_be_enabled()
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
            assert page.locator("img, #planted").count() == 0 and "b.py" not in page.content()
            page.keyboard.press(key or ("y" if labels[at]["good"] else "n"))

        press("n" if labels[0]["good"] else "y", 0)
        press("u", 1)
        press("s", 0)
        press("w", 1)
        page.keyboard.type("says so\n")
        press(None, 1)
        press(None, 2)
        page.get_by_role("link", name="Go back").click()
        press(None, 0)
        expect(page.get_by_role("status")).to_contain_text("20 of 20 labelled")
        assert server.request("GET", f"{job}/result").json["verdict"] == "worse"
        page.get_by_role("button", name="See the result").click()
        expect(page.locator("main")).to_contain_text("agrees with people on 0%")

        rows = list(csv.DictReader(server.request("GET", f"{job}/labels.csv").text.splitlines()))
        assert [row["good"] == "yes" for row in rows] == [label["good"] for label in labels]
        assert [row["why"] for row in rows[:3]] == ["", "says so", ""] and errors == []
