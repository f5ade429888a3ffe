"""Many queued messages: their work grows linearly, and their number has a limit."""

import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import oxccl

LIMIT = 16384
FEW, MANY = 500, 8000

# One thread is both ranks, so that neither spins while it waits for the other.
MESSAGES = f"""
import os, oxccl

def exchange(count, tags, receives_first, from_any):
    sender, receiver = oxccl.Communicator.local(2, timeout=600)
    sent = [index.to_bytes(8, "little") for index in range(count)]
    received = [bytearray(8) for _ in sent]
    order = sorted(range(count), key=lambda index: -(index % tags))

    def send():
        return [sender.queue.send(sent[i], 1, tag=i % tags) for i in range(count)]

    def receive():
        if from_any:
            return [receiver.queue.receive_any(received[i], tag=i % tags) for i in order]
        return [receiver.queue.receive(received[i], 0, tag=i % tags) for i in order]

    os.getppid()
    receives, sends = (receive(), send()) if receives_first else (send(), receive())[::-1]
    for own, other in zip(receives + sends, sends + receives):
        while not own.done():
            other.done()
            sends[-1].done()
    os.getppid()
    assert received == sent

for case in (1, True, False), (1, False, False), ({MANY}, True, False), ({MANY}, False, True):
    for count in {FEW}, {MANY}:
        exchange(count, *case)
"""


def test_queued_messages_take_linear_work(tmp_path):
    """Callgrind counts the main thread's instructions between calls of `getppid`."""
    counter = ["valgrind", "--quiet", "--tool=callgrind", "--separate-threads=yes"]
    marks = ["--dump-before=getppid", f"--callgrind-out-file={tmp_path}/counts"]
    subprocess.run([*counter, *marks, sys.executable, "-c", MESSAGES], check=True, timeout=600)
    dumps = [(tmp_path / f"counts.{part}-01").read_text() for part in range(2, 17, 2)]
    counts = [int(re.search(r"^totals: (\d+)", dump, re.MULTILINE)[1]) for dump in dumps]
    for few, many in zip(counts[::2], counts[1::2], strict=True):
        assert 1000 < many / MANY < 1.5 * few / FEW, counts


def test_a_message_past_the_limit_waits_until_one_has_ended():
    sender, receiver = oxccl.Communicator.local(2, timeout=60)
    for _ in range(LIMIT):
        receiver.queue.receive(bytearray(1), 0)
    has_sent = threading.Event()

    def one_more():
        receiver.queue.receive(bytearray(1), 0)
        return has_sent.is_set()

    with ThreadPoolExecutor(1) as pool:
        queued_after_send = pool.submit(one_more)
        # This gives a queue with no limit the time to return early.
        time.sleep(0.2)
        has_sent.set()
        sender.send(b"1", 1)
        assert queued_after_send.result(60)
