import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from optimizer.engine.models import loop
from optimizer.engine.runner.cluster.tunnel import Tunnel


@pytest.fixture
def ends():
    node, driver, done = Tunnel(), Tunnel(), threading.Event()

    def carry(one, other):
        while not done.is_set():
            loop.run(other.deliver(loop.run(one.collect(0.05))))

    threads = [threading.Thread(target=carry, args=pair) for pair in ((node, driver), (driver, node))]
    for thread in threads:
        thread.start()
    yield node, driver
    done.set()
    for thread in threads:
        thread.join()
    loop.run(node.close())
    loop.run(driver.close())


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(2**16), b""))


def test_connections_side_by_side_keep_their_bytes_and_their_half_close(ends):
    node, driver = ends
    with socket.create_server(("127.0.0.1", 0)) as gateway, ThreadPoolExecutor(16) as pool:
        port = gateway.getsockname()[1]
        driver.gateways.add(port)
        relay = loop.run(node.relay(port))

        def reverse():
            with gateway.accept()[0] as connection:
                connection.sendall(read_all(connection)[::-1])

        def ask(data):
            with socket.create_connection(("127.0.0.1", relay), timeout=60) as connection:
                connection.sendall(data)
                connection.shutdown(socket.SHUT_WR)
                return read_all(connection)

        sent = [random.Random(size).randbytes(size) for size in (0, 1, 100, 2**16, 2**16 + 1, 3_000_000)]
        for _ in sent:
            pool.submit(reverse)
        assert list(pool.map(ask, sent)) == [each[::-1] for each in sent]


def test_a_node_reaches_no_port_of_the_driver_but_the_gateways():
    driver = Tunnel()
    with socket.create_server(("127.0.0.1", 0)) as other, pytest.raises(ConnectionRefusedError):
        loop.run(driver.deliver([(0, other.getsockname()[1])]))
