"""The prolog of a healthy node whose agent runs. Anything else is handed to `gpuhealth slurm prolog`.

It is run as a file, with `python -I -S`, and may import only what is built into the interpreter.
"""

import os
import sys
import time

HEADING = "gpuhealth verdict 1"
FRESH_SECONDS = 10
_MIN_NOALLOC_JOBID = 0xFFFF0000


def signature(path: str) -> str:
    """Changes when the file does."""
    try:
        found = os.stat(path)
    except OSError:
        return "none"
    return f"{found.st_ino}:{found.st_mtime_ns}:{found.st_size}" if found.st_size else "none"


def _read(path: str) -> str:
    """Empty unless root or we ourselves wrote it."""
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="replace") * (
                os.fstat(file.fileno()).st_uid in (0, os.geteuid())
            )
    except OSError:
        return ""


def fresh_bulletin(run: str, root: str) -> "tuple[dict[str, str], str] | None":
    """Its `key value` lines and the JSON after them, if the agent has just written them, in this boot."""
    head, _, details = _read(f"{run}/verdict").partition("\n\n")
    heading, *lines = head.split("\n")
    facts = dict(line.partition(" ")[::2] for line in lines)
    if heading != HEADING or facts.get("boot") != _read(f"{root}/proc/sys/kernel/random/boot_id").strip():
        return None
    written = facts.get("written", "")
    age = time.monotonic() - int(written) / 1000 if written.isascii() and written.isdigit() else -1
    return (facts, details) if 0 <= age <= FRESH_SECONDS else None


def gres_numbers(text: str) -> "list[int] | None":
    """From SLURM_JOB_GPUS. None for what is no list of numbers, such as MIG's UUIDs."""
    words = [word for word in text.split(",") if word]
    return list(map(int, words)) if all(w.isascii() and w.isdigit() and len(w) < 6 for w in words) else None


def gres_signature(conf: str) -> str:
    return f"{signature(conf)},{signature(os.path.join(os.path.dirname(conf), 'gres.conf'))}"


def job_gpus(addresses: "list[str] | None", given: str) -> "list[str] | None":
    numbers = gres_numbers(given)
    if numbers and (addresses is None or max(numbers) >= len(addresses)):
        return None
    return None if numbers is None else [(addresses or [])[number] for number in numbers]


def fits(min_nodes: int, min_gpus: int, partitions: "list[str]", environment: "dict[str, str]") -> bool:
    """Whether the job is one of those that a prolog test is for."""
    nodes = environment.get("SLURM_JOB_NUM_NODES", "")
    return (
        (int(nodes) if nodes.isdigit() else 1) >= min_nodes
        and len([word for word in environment.get("SLURM_JOB_GPUS", "").split(",") if word]) >= min_gpus
        and (not partitions or environment.get("SLURM_JOB_PARTITION") in partitions)
    )


def _wants_test(tests: str, environment: "dict[str, str]") -> bool:
    rules = (each.split(",") for each in tests.split())
    return any(fits(int(nodes), int(gpus), partitions, environment) for nodes, gpus, *partitions in rules)


def write_allocation(notes: str, gpus: "list[str] | None", environment: "dict[str, str]") -> None:
    """As store/allocations.py reads it."""
    job, uid, user = (environment.get(f"SLURM_JOB_{name}", "") for name in ("ID", "UID", "USER"))
    facts = {
        "started": f"{time.time():.3f}",
        "uid": uid,
        "user": user,
        "sluid": environment.get("SLURM_JOB_SLUID", ""),
        "gpus": "?" if gpus is None else " ".join(gpus),
    }
    if job.isascii() and job.isdigit():
        with open(f"{notes}/jobs/{job}", "wb") as file:
            file.write(
                os.fsencode("".join(f"{key} {' '.join(text.split())}\n" for key, text in facts.items()))
            )


def _has_no_allocation(environment: "dict[str, str]") -> bool:
    """Root's `srun --no-allocate`, by which a drained node is tested. It gets no epilog."""
    job = environment.get("SLURM_JOB_ID", "")
    return job.isdigit() and int(job) >= _MIN_NOALLOC_JOBID and environment.get("SLURM_JOB_UID") == "0"


def admits(environment: "dict[str, str]") -> bool:
    if _has_no_allocation(environment):
        return True
    run, root = (
        environment.get("GPUHEALTH_RUN_DIR") or "/run/gpuhealth",
        environment.get("GPUHEALTH_ROOT", ""),
    )
    notes, facts = f"{run}/slurm", (fresh_bulletin(run, root) or ({}, ""))[0]
    known_for, _, addresses = _read(f"{notes}/gres").partition("\n")
    if (
        facts.get("verdict") not in ("pass", "warn")
        or facts["config"] != signature(environment.get("GPUHEALTH_CONFIG") or "/etc/gpuhealth/config.yaml")
        or known_for != f"{gres_signature(environment.get('SLURM_CONF', ''))} {facts['gpus']}"
        or _wants_test(facts["tests"], environment)
    ):
        return False
    gpus = job_gpus(addresses.split() or None, environment.get("SLURM_JOB_GPUS", ""))
    needed = [each.partition("/")[0] for each in facts["gpus"].split()] if gpus is None else gpus
    if not all(os.path.exists(f"{root}/sys/bus/pci/devices/{address}") for address in needed):
        return False
    # First our word, then a look for a test's. A test does the same in the other order.
    write_allocation(notes, gpus, environment)
    return not any(os.path.exists(f"{notes}/{name}") for name in ("testing", "owes-test", "problems/prolog"))


if __name__ == "__main__":
    try:
        if admits(dict(os.environ)):
            os._exit(0)
    except (OSError, ValueError, KeyError):
        pass  # the full prolog says what is wrong
    os.execv(sys.executable, [sys.executable, "-I", "-m", "gpuhealth", "slurm", "prolog"])
