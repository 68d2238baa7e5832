"""Installs each peer in an environment of its own under .bench/, and talks to the workers."""

import os
import pickle
import select
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[2]
HOME = ROOT / ".bench"
OURS = "rnngen"

# A peer's module in players/, and what pip installs for it.
PEERS = {
    "jax-0.4.31": ("on_jax", ["jax==0.4.31", "jaxlib==0.4.31", "numpy<2.1", "scipy<1.15"]),
    "jax": ("on_jax", ["jax"]),
    "torch": ("on_torch", ["torch==2.13.0", "numpy"]),
    "casadi": ("on_casadi", ["casadi", "numpy"]),
}

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# glibc otherwise hands large blocks back to the system, and every call pays page faults for its tape.
KEEP_MEMORY = dict.fromkeys(("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(2**30))


class WorkerLost(Exception):
    """A worker died or ran out of time. The next request starts a new one."""


def install(peer: str, requirements: list[str] | None = None) -> Path:
    """The peer's Python, installed unless it already is. One that is not in PEERS needs `requirements`."""
    folder, requirements = HOME / peer, requirements or PEERS[peer][1]
    python, receipt = folder / "bin" / "python", folder / "requirements.txt"
    wanted = "\n".join(requirements)
    if not (python.exists() and receipt.exists() and receipt.read_text() == wanted):
        print(f"Installing {' '.join(requirements)} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        receipt.write_text(wanted)
    return python


def unpack(revision: str) -> Path:
    """A folder with the package as it was at a git revision."""
    folder = HOME / "revision"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", revision, "--", "rnngen", "templates"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


class Remote:
    """The harness's end of a `worker.Worker`."""

    def __init__(self, player: str, scratch: str, timeout: float) -> None:
        self.scratch, self.timeout = scratch, timeout
        self.process: subprocess.Popen[bytes] | None = None
        self.environment = {**os.environ, **ONE_THREAD, "PYTHONPATH": str(ROOT)}
        python, module = Path(sys.executable), "on_rnngen"
        if player.startswith(f"{OURS}@"):
            self.environment["PYTHONPATH"] = f"{unpack(player.partition('@')[2])}:{ROOT}"
        elif player != OURS:
            python, module = install(player), PEERS[player][0]
            self.environment |= KEEP_MEMORY
        self.command = [str(python), "-m", "benchmarks.kernels.worker", module]

    def ask(self, method: str, *arguments: Any) -> Any:
        if self.process is None:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=self.scratch,
                env=self.environment,
                process_group=0,
            )
        try:
            pickle.dump((method, arguments), self.process.stdin)
            self.process.stdin.flush()
            if select.select([self.process.stdout], [], [], self.timeout)[0]:
                return pickle.load(self.process.stdout)
            reason = f"no answer in {self.timeout:g} s"
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            reason = "the worker died"
        self.close()
        raise WorkerLost(reason)

    def close(self) -> None:
        """Ends the worker and any compiler that it started."""
        process, self.process = self.process, None
        if process is not None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
