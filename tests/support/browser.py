"""Opens pages in a real browser, which reaches nothing but a server of the test's own."""

import contextlib
import functools
import http.server
import os
import shutil
import subprocess
import threading

import pytest

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="there is no chromium on PATH")


@contextlib.contextmanager
def browsing(folder):
    """Yields a function from a file's name to its document, the console's lines and the paths that were asked for."""
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.append(self.path)

    def visit(name):
        requests.clear()
        flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
        flags += " disable-sync no-proxy-server enable-logging=stderr dump-dom"
        flags += " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
        words = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={folder / 'browser'}"]
        words.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")  # or it looks up its maker's hosts
        address = f"http://127.0.0.1:{server.server_port}/{name}"
        done = subprocess.run([*words, address], capture_output=True, encoding="utf-8", check=True, timeout=120)
        return done.stdout, [line for line in done.stderr.splitlines() if ":CONSOLE" in line], list(requests)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield visit
        finally:
            server.shutdown()
