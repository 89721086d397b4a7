"""Stores used by whole programs: several at once, killed, or out of disk."""

import asyncio
import contextlib
import subprocess
import sys
import textwrap

from support.stores import append_texts, load_texts, parametrize_backends

PRELUDE = """
import asyncio, os, sys
import agentskit.memory
from agentskit.core import ConflictError, Message, StorageError

def connect():
    return getattr(agentskit.memory, sys.argv[1] + "Memory")(sys.argv[2])

memory = connect()

async def append_texts(*texts, store=memory):
    while True:
        version = (await store.load("s")).version
        try:
            return await store.append("s", [Message.user(t) for t in texts], expected=version)
        except ConflictError:
            pass
"""


@contextlib.contextmanager
def start_script(location, code):
    source = PRELUDE + textwrap.dedent(code)
    command = [sys.executable, "-Wd", "-c", source, location.kind, location.address]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def run_script(location, code):
    with start_script(location, code) as process:
        output, errors = process.communicate()
    assert (process.returncode, errors) == (0, "")
    return output


async def test_processes_that_create_one_store_at_once_each_store_whole_turns(location):
    code = """
        read_end, write_end = os.pipe()
        for worker in range(8):
            if os.fork() == 0:
                os.close(write_end)
                os.read(read_end, 1)
                for turn in range(4):
                    asyncio.run(append_texts(f"{worker} {turn}", f"{worker} {turn}"))
                os._exit(0)
        os.close(write_end)
        assert not any(os.wait()[1] for _ in range(8))
    """
    run_script(location, code)
    loaded_texts = await load_texts(location.open_memory())
    assert loaded_texts[::2] == loaded_texts[1::2]
    assert sorted(loaded_texts[::2]) == [
        f"{worker} {turn}" for worker in range(8) for turn in range(4)
    ]


async def test_a_killed_writer_leaves_all_that_was_acknowledged(location):
    code = """
        async def main():
            for turn in range(10**6):
                await append_texts(*[str(turn)] * 20)
                print(turn, flush=True)
        asyncio.run(main())
    """
    with start_script(location, code) as process:
        for _ in range(10):
            last = process.stdout.readline()
        process.kill()
        acknowledged = int((last + process.stdout.read()).split()[-1]) + 1
    loaded_texts = await load_texts(location.open_memory())
    turns = len(loaded_texts) // 20
    assert turns >= acknowledged
    assert loaded_texts == [str(turn) for turn in range(turns) for _ in range(20)]


@parametrize_backends("File", "SQLite")
async def test_a_disk_that_is_full_raises_and_the_store_recovers(location):
    code = """
        import resource
        async def main():
            await append_texts("a")
            _, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, hard_limit))
            version = (await memory.load("s")).version
            for write in (memory.append, memory.save):
                try:
                    await write("s", [Message.user("x" * 500_000)], expected=version)
                except StorageError as error:
                    print(error)
            resource.setrlimit(resource.RLIMIT_FSIZE, (hard_limit, hard_limit))
            await append_texts("b")
        asyncio.run(main())
    """
    assert run_script(location, code).count(location.address) == 2
    assert await load_texts(location.open_memory()) == ["a", "b"]


async def test_a_script_that_closes_nothing_exits_quietly(location):
    code = """
        import gc
        async def append_with_new_store():
            await append_texts("c", store=connect())
        asyncio.run(append_texts("a"))
        asyncio.run(append_texts("b"))
        asyncio.run(append_with_new_store())
        gc.collect()
    """
    run_script(location, code)
    if location.kind == "SQLite":
        assert list(location.path.parent.iterdir()) == [location.path]
    assert await load_texts(location.open_memory()) == ["a", "b", "c"]


async def test_a_forked_child_can_use_its_parents_store(location):
    code = """
        import warnings
        warnings.filterwarnings("ignore", ".*fork")
        asyncio.run(append_texts("a"))
        if os.fork() == 0:
            asyncio.run(append_texts("b"))
            sys.exit()
        assert os.wait()[1] == 0
        asyncio.run(append_texts("c"))
    """
    run_script(location, code)
    assert await load_texts(location.open_memory()) == ["a", "b", "c"]


async def test_threads_with_loops_of_their_own_share_a_store(location):
    memory = location.open_memory()

    def write(session):
        asyncio.run(append_texts(memory, session, session=session))

    await asyncio.gather(*(asyncio.to_thread(write, session) for session in "abcd"))
    assert [await load_texts(memory, session) for session in "abcd"] == [["a"], ["b"], ["c"], ["d"]]


@parametrize_backends("File", "SQLite")
async def test_a_child_forked_during_a_write_can_write(location):
    code = """
        import glob, signal, threading, time, warnings
        warnings.filterwarnings("ignore", ".*fork")
        asyncio.run(append_texts("a"))
        write = memory.append("large", [Message.user("x" * 20_000_000)], expected=0)
        writer = threading.Thread(target=asyncio.run, args=[write])
        writer.start()

        def is_writing():
            if sys.argv[1] == "File":
                return glob.glob(sys.argv[2] + "/*.draft")
            return os.path.getsize(sys.argv[2] + "-wal") > 1_000_000

        while writer.is_alive() and not is_writing():
            time.sleep(0.0005)
        if os.fork() == 0:
            signal.alarm(20)
            asyncio.run(append_texts("b"))
            os._exit(0)
        writer.join()
        assert os.wait()[1] == 0
        asyncio.run(append_texts("c"))
    """
    run_script(location, code)
    assert await load_texts(location.open_memory()) == ["a", "b", "c"]
    assert len(await location.open_memory().load("large")) == 1


async def test_a_loop_that_shuts_down_during_grouped_writes_exits_quietly(location):
    code = """
        async def append_forever(session):
            version = 0
            while True:
                version = await memory.append(session, [Message.user("a")], expected=version)

        async def main():
            tasks.extend(asyncio.create_task(append_forever(str(n))) for n in range(20))
            await append_texts("a")

        tasks = []
        asyncio.run(main())
        assert all(task.cancelled() for task in tasks)
        asyncio.run(append_texts("b"))
    """
    run_script(location, code)
    assert await load_texts(location.open_memory()) == ["a", "b"]


@parametrize_backends("SQLite")
async def test_system_exit_during_a_commit_leaves_no_writer_waiting(location):
    code = """
        async def exit_during_write(backend, writes):
            await asyncio.sleep(0)
            sys.exit(0)  # As a signal handler would.

        type(memory._backend).write_logs = exit_during_write
        memory = connect()

        async def main():
            await asyncio.gather(*(memory.append(session, [], expected=0) for session in "abc"))

        try:
            asyncio.run(main())
        finally:
            print("exited", flush=True)
            os._exit(0)
    """
    with start_script(location, code) as process:
        assert process.communicate(timeout=30)[0] == "exited\n"
