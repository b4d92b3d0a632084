"""Running a page's commands as they are written, but on free ports and the tests' own topics."""

import re
import shutil
import signal
import subprocess

from tests.connectors.processes import PATIENCE, ROOT, need


def commands_of(page):
    """Those of each `sh` block."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8").replace("\\\n", "")
    return [block.splitlines() for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL)]


class Shell:
    """streambnc runs in this process or a fork, which saves seconds on each start. The rest goes to bash."""

    def __init__(self, cli, launch, topics=None, kafka_flags=()):
        need(shutil.which("curl"), "curl")
        self._cli, self._launch, self._kafka_flags = cli, launch, kafka_flags
        self._addresses, self._jobs = dict(topics or {}), []

    def run(self, line):
        """Returns the output, or for a line that ends in & its job."""
        for written, real in self._addresses.items():
            line = line.replace(written, real)
        if stopping := re.fullmatch(r"kill %(\d); wait %\1", line):
            assert self._jobs[int(stopping[1]) - 1].end(signal.SIGTERM) == 0
            return ""
        if not line.startswith("streambnc "):
            return subprocess.check_output(
                ["bash", "-o", "pipefail", "-c", line], text=True, timeout=PATIENCE
            )
        line, flags = line.removeprefix("streambnc "), self._kafka_flags if "kafka://" in line else ()
        if not line.endswith(" &"):
            result = self._cli(line, *flags)
            assert result.status == 0, result.err
            return result.out
        port = re.search(r"--(?:port|prometheus) (\d+)", line)[1]
        self._jobs.append(job := self._launch(line.removesuffix("&").replace(f" {port} ", " 0 "), *flags))
        taken = job.wait_for(lambda: re.search(r"http://(127.0.0.1:\d+)[/\n]", job.output))[1]
        self._addresses[f"localhost:{port}"] = taken
        return job
