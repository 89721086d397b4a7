"""Real Redis and Postgres servers on loopback, started once and wiped for each test.

`redis_url` and `postgres_url` give a clean database. `redis_server` and `postgres_server` can
also be killed and started again, keeping their port and their data.
"""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from .programs import free_port, program

PASSWORD = "not-for-logs"
HOW = "micromamba create -p .tools -c conda-forge redis-server postgresql pgvector"


class Server:
    """A server process with a folder and a port of its own."""

    stop_signal = signal.SIGKILL

    def __init__(self):
        # Not under pytest's folder, which only its owner may enter.
        self.folder = Path(tempfile.mkdtemp(prefix="agentskit-server-"))
        self.port = free_port()
        self.account = {}
        self.process = None

    def start(self):
        """Start the server unless it is running, and wait until it answers."""
        if self.process:
            return
        log = self.folder / "server.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command(), cwd=self.folder, stdout=output, stderr=output, **self.account
            )
        deadline = time.monotonic() + 60
        while not self.answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"The server did not start:\n{log.read_text()}")
            time.sleep(0.02)

    def kill(self):
        """End the server as a crash would, with no chance to save."""
        if self.process:
            self.process.send_signal(self.stop_signal)
            self.process.wait()
            self.process = None

    def drop_root_privileges(self):
        """For programs that refuse to run as root."""
        if os.geteuid() == 0:
            self.account = {"user": "nobody", "group": 65534, "extra_groups": []}
            for path in (self.folder, *self.folder.iterdir()):
                shutil.chown(path, "nobody")

    def restart(self):
        self.kill()
        self.start()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)


class RedisServer(Server):
    def __init__(self):
        self.redis = pytest.importorskip("redis", reason="Get it with: uv sync")
        self.program = program("redis-server", HOW)
        super().__init__()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"

    def command(self):
        options = f"--bind 127.0.0.1 --port {self.port} --requirepass {PASSWORD}"
        durable = "--appendonly yes --appendfsync always"
        return [self.program, *options.split(), *durable.split(), "--save", ""]

    def execute(self, *command):
        with self.redis.Redis.from_url(self.url, retry=None, decode_responses=True) as client:
            return client.execute_command(*command)

    def answers(self):
        try:
            return self.execute("PING")
        except self.redis.ConnectionError:
            return False


class PostgresServer(Server):
    stop_signal = signal.SIGQUIT  # Its immediate shutdown, which also ends its child processes.

    def __init__(self, *, fsync=False):
        """Tests crash the server and never the machine, so by default nothing is synced."""
        self.fsync = fsync
        self.psycopg = pytest.importorskip("psycopg", reason="Get it with: uv sync")
        self.program = Path(program("postgres", HOW)).resolve()
        super().__init__()
        self.numbers = itertools.count()
        secret = self.folder / "password"
        secret.write_text(PASSWORD)
        self.drop_root_privileges()
        options = "-D data -U tester --auth password --no-sync --no-locale -E UTF8 --pwfile"
        subprocess.run(
            [self.program.with_name("initdb"), *options.split(), secret],
            cwd=self.folder,
            check=True,
            stdout=subprocess.DEVNULL,
            **self.account,
        )

    def url(self, database):
        return f"postgresql://tester:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def command(self):
        options = f"-D data -h 127.0.0.1 -p {self.port} -c fsync={self.fsync} -k"
        return [self.program, *options.split(), ""]

    def execute(self, statement, url=None):
        with self.psycopg.connect(url or self.url("postgres"), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def answers(self):
        try:
            return self.execute("SELECT 1")
        except self.psycopg.OperationalError:
            return False


class PgBouncer(Server):
    """Two connections to the database at `url`, shared in transaction mode."""

    def __init__(self, url):
        self.program = shutil.which("/usr/sbin/pgbouncer") or program(
            "pgbouncer", "apt-get install pgbouncer"
        )
        super().__init__()
        server_port = urlsplit(url).port
        self.url = url.replace(f":{server_port}/", f":{self.port}/")
        (self.folder / "users.txt").write_text(f'"tester" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server_port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            "unix_socket_dir =\nauth_type = plain\nauth_file = users.txt\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )
        self.drop_root_privileges()

    def command(self):
        return [self.program, "pgbouncer.ini"]

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@pytest.fixture(scope="session")
def redis_server():
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    redis_server.start()
    redis_server.execute("FLUSHALL")
    return redis_server.url


@pytest.fixture
def postgres_url(postgres_server):
    postgres_server.start()
    database = f"test_{next(postgres_server.numbers)}"
    postgres_server.execute(f"CREATE DATABASE {database} STRATEGY file_copy")
    yield postgres_server.url(database)
    postgres_server.start()
    postgres_server.execute(f"DROP DATABASE {database} WITH (FORCE)")


@pytest.fixture
def redis_vectors_url(redis_url, redis_server):
    if int(str(redis_server.execute("INFO", "server")["redis_version"]).partition(".")[0]) < 8:
        pytest.skip(f"This Redis has no vector sets. Get version 8 with: {HOW}")
    return redis_url


@pytest.fixture
def postgres_vectors_url(postgres_url, postgres_server):
    if not postgres_server.execute("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"):
        pytest.skip(f"This Postgres has no pgvector. Get both with: {HOW}")
    return postgres_url
