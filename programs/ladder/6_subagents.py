"""Rung 6: an agent is a plain function, so it can be another agent's tool. These two run in parallel."""

from optimizer import Access, Task, llm
from optimizer.tools import read, run_tests, wikipedia, write

request = "Fix the failing test of median.py, and research Jensen's inequality for medians."
tasks = [Task(request, files="../demo")]
access = Access(hosts=["en.wikipedia.org"])  # Needed only in a sandbox, as on the job service.


def main(task: Task) -> str:
    def coder(job: str) -> str:
        """Have a programmer fix code until its tests pass."""
        system = "Run the tests, read the code, write the fix, then run the tests again."
        tools = [each.partial(dir=task.dir).preapprove() for each in (read, write, run_tests)]
        return llm(job, system=system, tools=tools, max_steps=8)

    def researcher(topic: str) -> str:
        """Have a researcher look a topic up on Wikipedia."""
        return llm(f"Use wikipedia to look up {topic}, and say what it said.", tools=[wikipedia], max_steps=3)

    system = "Call coder and researcher together, in one reply."
    findings = llm(task.input, system=system, tools=[coder, researcher], max_steps=3)
    return llm(f"{findings}\n\nExplain Jensen's inequality as a five-line limerick.")
