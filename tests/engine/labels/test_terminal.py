import os
import pty
import select
import subprocess
import sys
import termios

from optimizer import api
from optimizer.engine.labels.store import Labels
from tests.engine.labels.compared import compared


def test_single_keys_label_skip_and_undo_and_each_label_is_saved_at_once(home):
    compared(home, [(f"\x1b]0;planted\x07[red]{at}", f"\x1b]0;planted\x07 {at}") for at in range(5)])
    first, second, third, fourth, *_ = (item.id for item in api.unlabelled("first"))
    ours, theirs = pty.openpty()
    mode, screen = termios.tcgetattr(theirs), bytearray()

    def press(keys, until=b"[q]uit"):
        start = len(screen)
        os.write(ours, keys)
        while until not in screen[start:]:
            assert select.select([ours], [], [], 120)[0], screen
            screen.extend(os.read(ours, 4096))
        return {id: (label.good, label.why) for id, label in Labels(home).all().items()}

    command = [sys.executable, "-m", "optimizer", "label", "first"]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        try:
            press(b"")
            assert press(b"\x1b[A\x1bOQy") == {first: (True, "")}
            assert press(b"u") == {}
            press(b"n")
            press(b"s")
            press(b"w", b"Why?")
            press(b"too vagx\x7fue\n")
            press(b"n")
            assert press(b"y") == {first: (False, ""), third: (False, "too vague"), fourth: (True, "")}
            asked = bytes(screen)
            press(b"q", b"Next:")
            assert process.wait(120) == 0
        finally:
            process.kill()
    assert termios.tcgetattr(theirs) == mode
    os.close(ours)
    os.close(theirs)
    assert b"\x1b]0" not in screen and rb"\x1b]0;planted\x07" in asked and b"Be brief." in asked
    assert b"judge says" not in asked and b"openai/" not in asked
    assert b"3 of 10 outputs labelled" in screen and b"openai/small" in screen
    assert api.unlabelled("first")[0].id == second
