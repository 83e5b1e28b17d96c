"""Where a program's process begins, once it has been forked: it is given its place and one order."""

import socket

from optimizer.worker import rollout
from optimizer.worker.agent.messages import Execute
from optimizer.worker.loader import Layout
from optimizer.worker.messages import Call, Channel, Inspect, Ready, Run, Setting, Surroundings
from optimizer.worker.program import Program


def job(line: socket.socket) -> None:
    engine = Channel(line)
    engine.send(Ready())
    program = Program(engine, engine.receive(Layout), engine.receive(Setting), engine.receive(Surroundings))
    order: object = engine.receive(Run, Inspect, Call, Execute)
    program.move_in()
    match order:
        case Run():
            rollout.run(program, order)
        case Inspect() | Call():
            rollout.answer(program, order)
        case Execute():
            from optimizer.worker.agent.execution import (
                execute,  # It loads asyncio, which a rollout is spared.
            )

            execute(program, order)
