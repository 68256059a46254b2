"""Plays generated jobs under torchrun and trainit-torchrun, and prints where they differ.

run.sh starts it.
"""

import multiprocessing
import sys
from collections.abc import Callable, Iterator
from functools import partial

from launch_lines.compose import Job, compose
from launch_lines.play import Outcome, play

# The differences that docs/migrating.md lists.
ADDED = {"NODE_RANK", "PYTHONUNBUFFERED"}
LEFT_OUT = {"TORCHELASTIC_USE_AGENT_STORE"}
PRIVATE_FILES = {"TORCHELASTIC_ERROR_FILE"}
AT_ONCE = 4


def variable_differences(job: Job, real: dict[str, str], own: dict[str, str]) -> Iterator[str]:
    for name in sorted(real.keys() | own.keys()):
        if name not in real and (name in ADDED or "TRAINIT" in name):
            continue
        if name not in own and name in LEFT_OUT:
            continue
        if name in real and name in own and name in job.made_up | PRIVATE_FILES:
            continue
        if (name, real.get(name), own.get(name)) == ("OMP_NUM_THREADS", "", "1"):
            continue
        if real.get(name) != own.get(name):
            yield f"{name} is {own.get(name)!r}, not {real.get(name)!r}"


def workers_lines(text: str) -> list[str]:
    return sorted(line for line in text.splitlines() if line.endswith(("says out", "says err")))


def differences(job: Job, real: Outcome, own: Outcome) -> Iterator[str]:
    if not real.starts or None in real.statuses.values():
        yield "torchrun itself didn't get through this job"
    facts: dict[str, Callable[[Outcome], object]] = {
        "the workers": lambda it: sorted(it.starts),
        "their endings": lambda it: sorted(it.endings.items()),
        "started before all nodes had come": lambda it: it.early_workers,
        "left before the last worker": lambda it: it.early_leavers,
        "succeeded": lambda it: {host: status == 0 for host, status in it.statuses.items()},
        "never ended": lambda it: [host for host, status in it.statuses.items() if status is None],
        "the ports": lambda it: len({s["variables"]["MASTER_PORT"] for s in it.starts.values()}),
    }
    for what, fact in facts.items():
        if fact(own) != fact(real):
            yield f"{what}: {fact(own)}, not {fact(real)}"
    for worker in sorted(real.starts.keys() & own.starts.keys()):
        theirs, ours = real.starts[worker], own.starts[worker]
        if ours["arguments"] != theirs["arguments"]:
            yield f"{worker} has the arguments {ours['arguments']}, not {theirs['arguments']}"
        for difference in variable_differences(job, theirs["variables"], ours["variables"]):
            yield f"{worker}: {difference}"
    for consoles in (real.stdout, own.stdout), (real.stderr, own.stderr):
        for host in real.statuses:
            expected, shown = (workers_lines(console[host]) for console in consoles)
            if job.story.failing_attempts:
                # trainit also shows the last lines of a hidden rank that fails.
                failed = f"-rank{job.story.rank}-"
                shown = [line for line in shown if line in expected or failed not in line]
            if shown != expected:
                yield f"{host} shows {shown}, not {expected}"


def compare(binary: str, seed: int) -> str:
    """Returns what to print, which is nothing if the launchers agree."""
    job = compose(seed)
    real, own = play(None, job), play(binary, job)
    found = list(differences(job, real, own))
    if not found:
        return ""
    lines = [f"=== seed {seed}", str(job), *found]
    for name, outcome in ("torchrun", real), ("trainit", own):
        lines += [f"--- {name} on {host}\n{text[-1000:]}" for host, text in outcome.stderr.items()]
    return "\n".join(lines)


def main(binary: str, first: str, count: str) -> int:
    seeds = range(int(first), int(first) + int(count))
    failed = 0
    with multiprocessing.get_context("fork").Pool(AT_ONCE, maxtasksperchild=1) as pool:
        for report in pool.imap(partial(compare, binary), seeds):
            if report:
                failed += 1
                print(report, flush=True)
    print(f"{len(seeds) - failed} passed, {failed} failed, from seed {first}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
