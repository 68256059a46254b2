"""trainit's observer: it reports a rank's steps, collectives and stack, and trainit decides.

It imports no framework, replaces no function, prints nothing and raises nothing. Every Python of
the job loads this file, so it imports only what is built in, and its syntax is that of Python 3.6.
`src/training/messages.rs` reads what it sends.
"""

import _signal  # type: ignore[import-not-found]
import _thread
import atexit
import os
import sys
from time import monotonic

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Set by trainit: its socket, the attempt's key, the worker, and the milliseconds between reports.
SETTINGS = "TRAINIT_JOB_OBSERVER"
# Set here, for the process's children: the settings' key, its pid, and its RANK_VARIABLES.
PARENT = "TRAINIT_JOB_OBSERVED_PARENT"
# A child that differs from its parent in one of these was started by a launcher, as a rank.
RANK_VARIABLES = ("RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "TORCHELASTIC_RUN_ID")
FRAMEWORKS = ("torch", "jax", "tensorflow", "keras")
SCRIPT_ROOTS = ("<module>", "_run_module_as_main")
FOLDER_PREFIX = "trainit-observer-"
STACK_REQUEST = b"s"
RECOUNT_REQUEST = b"r"
GLOO_RECORDER = "_dump_fr_trace_json"
NCCL_RECORDER = "_dump_nccl_trace_json"
ENQUEUED = b"last_enqueued_collective"
COMPLETED = b"last_completed_collective"
LOOK_SECONDS = 0.1
# Looks at the collectives take at most this share of the time.
LOOK_SHARE = 0.002
MAX_FRAMES = 100
MAX_GROUPS = 64
MAX_OPTIMIZERS = 4096
MAX_MESSAGE = 2000
ESCAPES = {code: f"\\u{code:04x}" for code in [*range(32), ord('"'), ord("\\")]}


def attempt(read: "Callable[[], Any]", default: "Any" = None) -> "Any":
    """A source that is missing or has changed costs only its own sign."""
    try:
        return read()
    except Exception:  # noqa: BLE001 (the program must never see an error of ours)
        return default


def to_json(value: "Any") -> str:
    if isinstance(value, str):
        return '"' + value.translate(ESCAPES) + '"'
    if isinstance(value, dict):
        return "{" + ",".join([f'"{key}":{to_json(item)}' for key, item in value.items()]) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(map(to_json, value)) + "]"
    return "null" if value is None else str(value).lower()


def process_groups() -> "Any":
    """Each of PyTorch's groups, with its ranks."""
    c10d = "torch.distributed.distributed_c10d"
    return attempt(lambda: list(sys.modules[c10d]._world.pg_group_ranks.items()), [])


def own_rank() -> int:
    rank = attempt(lambda: sys.modules["torch.distributed"].group.WORLD.rank())
    return int(os.environ["RANK"] if rank is None else rank)


def collectives_entered() -> "list[tuple[str, int]]":
    entered = []
    for group, ranks in process_groups():
        # A rank also lists the groups that it is no member of, as a number.
        count = attempt(lambda: int(group._get_sequence_number_for_group()))  # noqa: B023
        if count is not None:
            entered.append((f"{getattr(group, 'group_name', len(ranks))}/{min(ranks)}", count))
    return entered[:MAX_GROUPS]


def flight_recorder(name: str, with_entries: bool = False) -> bytes:
    c10d = sys.modules.get("torch._C._distributed_c10d")
    return attempt(lambda: bytes(getattr(c10d, name)(with_entries, False)), b"")


def last_collectives(name: str) -> "dict[tuple[str, bytes], tuple[int, int]]":
    """The last collective that each group of a flight recorder has enqueued, and completed."""

    def number(group: bytes, key: bytes) -> int:
        return int(group.partition(key)[2].split(b'"', 3)[2])

    found = {}
    for group in flight_recorder(name).partition(b'"pg_status"')[2].split(b"}"):
        # With TORCH_NCCL_BLOCKING_WAIT, a group's counters stay at -1.
        if ENQUEUED in group and number(group, ENQUEUED) >= 0:
            counters = (number(group, ENQUEUED), max(0, number(group, COMPLETED)))
            found[name, group.split(b'"', 2)[1]] = counters
    return found


def describe(error: BaseException) -> "dict[str, str]":
    kind = type(error)
    module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
    text = attempt(lambda: str(error), "")[:MAX_MESSAGE]
    message = module + kind.__qualname__ + (f": {text}" if text else "")
    lines = []
    entry = error.__traceback__
    while entry:
        code = entry.tb_frame.f_code
        lines.append(f'  File "{code.co_filename}", line {entry.tb_lineno}, in {code.co_name}\n')
        entry = entry.tb_next
    frames = "".join(lines[-MAX_FRAMES:])
    return {
        "message": message,
        "traceback": f"Traceback (most recent call last):\n{frames}{message}",
    }


def of_thread(read_all: "Callable[[], Any]", thread: int) -> "Any":
    # Python 3.11 can deadlock if it collects garbage while it lists the threads.
    if sys.version_info[:2] != (3, 11):
        return read_all().get(thread)
    import gc

    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return read_all().get(thread)
    finally:
        if was_enabled:
            gc.enable()


class Reporter:
    """The thread that looks at the process, and its connection to trainit."""

    def __init__(self, observer: "Observer") -> None:
        import _socket
        import faulthandler
        import select

        self.observer = observer
        self.faulthandler = faulthandler
        self.main_thread = observer.main_thread
        self.while_running = _thread.allocate_lock()
        self.socket = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        self.socket.settimeout(1)
        self.socket.connect("\0" + observer.address)
        self.socket.settimeout(None)
        self.send_flags = _socket.MSG_NOSIGNAL
        self.inode = os.fstat(self.socket.fileno()).st_ino
        self.requests = select.poll()
        self.requests.register(self.socket, select.POLLIN)
        self.thread = 0
        self.has_greeted = False
        self.is_exiting = False
        self.has_script_begun = False
        self.place = None  # type: int | None
        self.place_with_stack = None  # type: int | None
        self.completed = None  # type: int | None
        self.backlog = 0
        # For each group, the last collective enqueued that is known to be complete.
        self.settled = {}  # type: dict[tuple[str, bytes], int]
        self.backlogs = []  # type: list[int]

    def start(self) -> None:
        # trainit sends this signal to the thread, for a stack while the GIL is held.
        self.faulthandler.register(_signal.SIGURG, self.socket.fileno(), all_threads=True)
        # The thread inherits this mask, and so takes none of the program's signals.
        blocked = _signal.valid_signals() - {_signal.SIGURG}
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, blocked)
        self.while_running.acquire()
        try:
            _thread.start_new_thread(attempt, (self.run,))
        except RuntimeError:
            self.disconnect()
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def run(self) -> None:
        try:
            self.serve()
        finally:
            if not self.is_exiting:
                self.disconnect()
            self.while_running.release()

    def serve(self) -> None:
        self.thread = _thread.get_native_id()
        next_report = 0.0
        request = b""
        jitter = 0.0
        while not self.is_exiting:
            pause = self.observer.period
            # A rank that has destroyed its groups waits for nobody, whatever was last seen.
            self.backlog = 0
            if process_groups():
                if RECOUNT_REQUEST in request:
                    attempt(self.recount)
                began = monotonic()
                attempt(self.look_at_collectives)
                pause = min(pause, max(LOOK_SECONDS, (monotonic() - began) / LOOK_SHARE))
            if request or monotonic() >= next_report:
                self.report(STACK_REQUEST in request)
                next_report = monotonic() + self.observer.period * 0.7
            # Even pauses could fall in step with the training, and always see the same moment.
            jitter = (jitter + 0.618) % 1
            request = self.receive(pause * (0.7 + 0.6 * jitter))

    def is_connected(self) -> bool:
        """A program may close every descriptor, and open a file of its own with this number."""
        return attempt(lambda: os.fstat(self.socket.fileno()).st_ino) == self.inode

    def disconnect(self) -> None:
        self.faulthandler.unregister(_signal.SIGURG)
        if self.is_connected():
            self.socket.close()
        else:
            self.socket.detach()

    def send(self, message: "dict[str, Any]", flags: int = 0) -> None:
        line = f"{to_json(message)}\n".encode("utf-8", "replace")
        if not self.is_connected():
            raise EOFError
        if not self.has_greeted:
            self.has_greeted = True
            self.send({"hello": {**self.observer.hello(), "thread": self.thread}}, flags)
        self.socket.sendall(line, self.send_flags | flags)

    def receive(self, seconds: float) -> bytes:
        if not self.requests.poll(seconds * 1000):
            return b""
        request = self.socket.recv(64) if self.is_connected() else b""
        if not request:
            raise EOFError
        return request

    def recount(self) -> None:
        """Gloo completes out of order, so its counters may differ while nothing is outstanding.

        NCCL's entries are left alone: reading them calls CUDA, which would break a graph's capture.
        """
        counters = last_collectives(GLOO_RECORDER)
        entries = flight_recorder(GLOO_RECORDER, with_entries=True)
        if b'"retired":true' in entries and b'"retired":false' not in entries:
            self.settled.update({group: enqueued for group, (enqueued, _) in counters.items()})

    def look_at_collectives(self) -> None:
        counters = {**last_collectives(GLOO_RECORDER), **last_collectives(NCCL_RECORDER)}
        if not counters:
            return
        for group, (enqueued, completed) in counters.items():
            # An earlier one that completes later, as a receive may, sets `completed` back for good.
            if completed == enqueued:
                self.settled[group] = enqueued
            elif self.settled.get(group) != enqueued:
                self.settled.pop(group, None)
                # NCCL numbers sends apart from collectives, and puts both in these counters.
                self.backlog += abs(enqueued - completed)
        self.completed = sum(completed for _, completed in counters.values())
        self.backlogs.append(self.backlog)

    def main_stack(self) -> "list[tuple[Any, int, int]]":
        """Innermost first. No frame is kept, since it would keep its tensors alive."""
        if not getattr(sys, "_is_gil_enabled", lambda: True)():
            return []
        frames = []
        frame = of_thread(sys._current_frames, self.main_thread)
        while frame:
            frames.append((frame.f_code, frame.f_lineno or 0, frame.f_lasti))
            frame = frame.f_back
        return frames

    def handled_exception(self) -> "BaseException | None":
        """The one that the main thread is in an `except` or a `finally` for. From Python 3.10."""
        handled = of_thread(sys._current_exceptions, self.main_thread)
        return handled[1] if isinstance(handled, tuple) else handled

    def script_end(self, frames: "list[tuple[Any, int, int]]") -> "dict[str, Any] | None":
        root = frames[-1][0].co_name if frames else None
        if root in SCRIPT_ROOTS:
            self.has_script_begun = True
        is_past_script = self.has_script_begun and root is not None and root not in SCRIPT_ROOTS
        if self.is_exiting or is_past_script or root == "_shutdown":
            # Python sets this only for an exception that nothing caught.
            uncaught = getattr(sys, "last_value", None)
            return (
                {"Exited": {"status": None}} if uncaught is None else {"Raised": describe(uncaught)}
            )
        handled = attempt(self.handled_exception)
        if not isinstance(handled, SystemExit):
            return None
        code = 0 if handled.code is None else handled.code
        return {"Exited": {"status": code & 255 if isinstance(code, int) else 1}}

    def report(self, is_answer: bool) -> None:
        frames = attempt(self.main_stack, [])
        place = hash(tuple([(id(code), instruction) for code, _, instruction in frames]))
        report = {
            "is_answer": is_answer,
            "steps": self.observer.steps,
            "first_step_age_ms": int(1000 * (monotonic() - self.observer.first_step_time)),
            "place": place,
            "script_end": attempt(lambda: self.script_end(frames)),
            "rank": attempt(own_rank),
            "entered": attempt(collectives_entered, []),
            "completed": self.completed,
            "backlog": self.backlog,
            "backlogs": self.backlogs,
        }
        self.backlogs = []
        if is_answer or (place == self.place and place != self.place_with_stack):
            inner = frames[:MAX_FRAMES]
            report["stack"] = [(code.co_filename, line, code.co_name) for code, line, _ in inner]
            report["handling"] = attempt(lambda: describe(self.handled_exception()))  # type: ignore[arg-type]
            self.place_with_stack = place
        elif place != self.place:
            self.place_with_stack = None
        self.place = place
        self.send({"report": report})

    def report_exit(self) -> None:
        """Python can crash as it ends, if a thread is still starting or is inside PyTorch."""
        self.is_exiting = True
        if not self.is_connected():
            return
        sockets = sys.modules["_socket"]
        try:
            self.socket.shutdown(sockets.SHUT_RD)
            # The wait has an end, in case trainit has stopped reading.
            if self.while_running.acquire(timeout=1):
                report = {"steps": self.observer.steps, "script_end": self.script_end([])}
                self.send({"report": report}, sockets.MSG_DONTWAIT)
        finally:
            # The connection lasts as long as the process, which may yet get stuck.
            self.socket.detach()


class Observer:
    """Counts steps, and starts the reporter once the process shows that it may be a rank."""

    def __init__(self, settings: str) -> None:
        self.address, self.key, worker, milliseconds = settings.split(",")
        self.worker = int(worker)
        self.period = int(milliseconds) / 1000
        self.reporter = None  # type: Reporter | None
        self.has_started = False
        self.counts_steps = False
        self.steps = 0
        self.first_step_time = 0.0
        self.optimizers_of_step = set()  # type: set[int]
        self.has_inherited_groups = False
        # Data loaders and the ranks of `mp.spawn` start alike, so these wait until they train.
        self.is_multiprocessing_child = "--multiprocessing-fork" in sys.argv

        ranks = "/".join([os.environ.get(name, "") for name in RANK_VARIABLES])
        key, parent, parents_ranks = os.environ.get(PARENT, ",,").split(",", 2)
        self.parent = int(parent) if key == self.key else None
        self.is_launched = self.parent in (None, os.getpid()) or ranks != parents_ranks
        os.environ[PARENT] = f"{self.key},{os.getpid()},{ranks}"
        self.pid = os.getpid()
        self.main_thread = _thread.get_ident()

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        os.register_at_fork(before=self.before_fork, after_in_child=self.after_fork)
        atexit.register(attempt, self.at_exit)
        if self.is_launched and not self.is_multiprocessing_child:
            self.start()

    def start(self) -> None:
        self.has_started = True
        self.reporter = attempt(lambda: Reporter(self))
        if self.reporter:
            attempt(self.reporter.start)

    def hello(self) -> "dict[str, Any]":
        return {
            "key": self.key,
            "worker": self.worker,
            "parent": self.parent,
            "is_launched": self.is_launched and not self.is_multiprocessing_child,
        }

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> None:
        """Python calls this at each import. It finds nothing, and only notices the frameworks."""
        if not self.counts_steps and "torch.optim.optimizer" in sys.modules:
            attempt(self.hook_steps)
        if not self.has_started and attempt(lambda: self.may_be_rank(name)):
            self.start()

    def may_be_rank(self, importing: str) -> bool:
        if self.is_multiprocessing_child:
            return not self.has_inherited_groups and bool(process_groups())
        return importing in FRAMEWORKS

    def hook_steps(self) -> None:
        sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(self.count_step)
        self.counts_steps = True

    def count_step(self, optimizer: object, *_: object) -> None:
        """Several optimizers take one step together, so the next begins when one comes again."""
        seen = self.optimizers_of_step
        if not seen or id(optimizer) in seen or len(seen) >= MAX_OPTIMIZERS:
            seen.clear()
            if not self.steps:
                self.first_step_time = monotonic()
            self.steps += 1
            if not self.has_started:
                self.start()
        seen.add(id(optimizer))

    def at_exit(self) -> None:
        if self.reporter and self.pid == os.getpid():
            self.reporter.report_exit()

    def before_fork(self) -> None:
        if self.reporter and sys.version_info >= (3, 12):
            attempt(silence_fork_warning)

    def after_fork(self) -> None:
        if self.reporter:
            attempt(self.reporter.disconnect)
        self.reporter = None
        self.has_started = False
        self.steps = 0
        self.optimizers_of_step.clear()
        self.is_multiprocessing_child = True
        self.has_inherited_groups = bool(process_groups())
        self.parent = self.pid
        self.pid = os.getpid()
        self.main_thread = _thread.get_ident()


def silence_fork_warning() -> None:
    """Python warns of a fork in a process with threads, also if the observer's is the only one."""
    if len(os.listdir("/proc/self/task")) == 2:
        import warnings

        warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)


for folder in [entry for entry in sys.path if os.path.basename(entry).startswith(FOLDER_PREFIX)]:
    sys.path.remove(folder)
    sys.path_importer_cache.pop(folder, None)
if sys.version_info >= (3, 8):  # noqa: UP036 (a helper program may run an older Python)
    attempt(lambda: Observer(os.environ[SETTINGS]).install())

# The user's own takes this one's place. If there is none, Python ignores the ImportError.
if __name__ == "sitecustomize":
    del sys.modules[__name__]
    __import__(__name__)
