from optimizer.engine.cli.progress import Progress
from optimizer.engine.journal.events import Concluded
from optimizer.engine.journal.home import Home
from tests.engine.reports import journals


def test_what_a_library_prints_while_a_concluded_run_closes_stays_out_of_the_result(capsys):
    home = Home()
    journals.finished(home)
    with home.open("first") as journal, Progress() as progress:
        progress.show(journal.last(Concluded))
        print("A node was marked dead.")
    print("The result.")
    printed = capsys.readouterr()
    assert printed.out == "The result.\n"
    assert "A node was marked dead." in printed.err
