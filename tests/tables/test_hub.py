"""`hf://` paths, through the real hub client and a local server that stands in for the hub."""

import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from tests.questions.files import medmcqa
from tests.tables.files import save

READ = """
import sys
from marc_engine.errors import InputError
from marc_engine.questions import read_questions
for path in sys.argv[1:]:
    try:
        print(*(each.gold for each in read_questions(path)))
    except InputError as error:
        print(error)
"""


@pytest.fixture
def hub(tmp_path):
    files = {
        f"/datasets/lab/exam/resolve/{revision}/data/test.parquet": (
            commit * 40,
            save(tmp_path / "test.parquet", medmcqa(*cops)).read_bytes(),
        )
        for revision, commit, cops in [("main", "a", (0, 2)), ("v1", "b", (4, 2))]
    }

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            commit, data = files.get(self.path, ("c" * 40, b""))
            self.send_response(200 if data else 404)
            for name, value in {"X-Repo-Commit": commit, "ETag": commit, "Content-Length": len(data)}.items():
                self.send_header(name, value)
            if not data:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            return data

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_hub_paths_are_fetched_by_revision_and_faults_are_one_line(hub, tmp_path):
    env = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
    env |= {"HF_ENDPOINT": hub, "HF_HOME": str(tmp_path / "home"), "no_proxy": "127.0.0.1"}
    paths = [
        f"hf://datasets/lab/exam{rest}"
        for rest in ("/data/test.parquet", "@v1/data/test.parquet", "/x.csv", "")
    ]
    done = subprocess.run(
        [sys.executable, "-c", READ, *paths], env=env, capture_output=True, text=True, check=True
    )
    main, older, missing, repository = done.stdout.splitlines()
    assert (main, older) == ("A C", "D B")
    assert missing.startswith(f"{paths[2]}: cannot be read") and "404" in missing
    assert "name a file in the repository" in repository
