"""Makes up a job from a seed: each node's command line and variables, and what happens when."""

import shlex
from dataclasses import dataclass, field
from random import Random

# By name, which is neither their order by number nor by address.
HOSTS = {"gpu1": "10.77.0.2", "gpu10": "10.77.0.3", "gpu9": "10.77.0.1"}
HEAD = "gpu1"

ARGUMENTS = [
    *["--", "--", "a b", "", "-x", "--lr=1e-3", "--nnodes=9", "é", "100%", "$HOME", "$", "$$"],
    *["$local_rank", "--device=${local_rank}", "$$local_rank", "$local_ranks", "${local_rank"],
]
PRESETS = [
    *[("RANK", "7"), ("WORLD_SIZE", "9"), ("LOCAL_RANK", "5"), ("NODE_RANK", "4")],
    *[("MASTER_ADDR", "stale"), ("MASTER_PORT", "1"), ("GROUP_RANK", "6"), ("ROLE_NAME", "old")],
    *[("OMP_NUM_THREADS", "3"), ("OMP_NUM_THREADS", ""), ("PYTHONUNBUFFERED", "0")],
    *[("TORCH_NCCL_ASYNC_ERROR_HANDLING", "0"), ("CUDA_VISIBLE_DEVICES", "3,1,2")],
    *[("TORCHELASTIC_RUN_ID", "outer"), ("TORCHELASTIC_RESTART_COUNT", "2")],
    ("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE", "<$role_name|${rank}|$local_rank|$x> "),
]
STREAMS = ["0", "1", "2", "3", "3", "0:3", "0:1,1:2", "1:3"]
ABBREVIATIONS = {"nnodes": "nnode", "nproc-per-node": "nproc-per", "max-restarts": "max-restart"}
SHORT = {"tee": "-t", "redirects": "-r", "module": "-m"}

# A flag without its dashes, and its value. A switch has None.
Options = dict[str, str | None]


@dataclass
class Node:
    host: str
    workers: int
    words: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)


@dataclass
class Story:
    """`rank` fails in the first `failing_attempts`, and otherwise ends last."""

    rank: int
    failing_attempts: int = 0
    # What every launcher gets once all workers run.
    signal: str | None = None


@dataclass
class Job:
    # In the order in which they start.
    nodes: list[Node]
    story: Story
    # The variables whose values each launcher makes up.
    made_up: set[str]

    def __str__(self) -> str:
        lines = [str(self.story)]
        for node in self.nodes:
            variables = [f"{name}={value}" for name, value in node.variables.items()]
            lines.append(f"{node.host}$ {shlex.join([*variables, 'torchrun', *node.words])}")
        return "\n".join(lines)


def compose(seed: int) -> Job:
    random = Random(seed)
    backend = random.choice(["alone", "alone", "static", "static", "c10d", "c10d"])
    hosts = list(HOSTS)[: 1 if backend == "alone" else random.choice([2, 2, 3])]
    usual = random.randint(1, 3)
    nodes = [Node(host, random.choice([usual, usual, random.randint(1, 3)])) for host in hosts]
    meet = {"alone": alone, "static": static, "c10d": c10d}[backend]
    meetings, made_up = meet(random, hosts)

    shared = console(random) | extras(random)
    story = tell_story(random, backend, nodes, shared)
    presets = dict(random.sample(PRESETS, random.randint(0, 3)))
    role = random.choice([None, None, "trainer", "{host}:"])
    script = command(random, shared)
    for node, meeting in zip(nodes, meetings, strict=True):
        options = meeting | shared | {"nproc-per-node": str(node.workers)}
        if role:
            options["role"] = role.format(host=node.host)
        node.variables |= presets
        spell(random, options, node)
        node.words += script
    random.shuffle(nodes)
    return Job(nodes, story, made_up)


def alone(random: Random, _: list[str]) -> tuple[list[Options], set[str]]:
    address = {"MASTER_ADDR", "MASTER_PORT"}
    everything = address | {"TORCHELASTIC_RUN_ID"}
    ways: list[tuple[Options, set[str]]] = [
        ({}, everything),
        ({"standalone": None, "nnodes": "1", "master-port": "7000"}, everything),
        ({"standalone": None, "nnodes": "1:3", "rdzv-conf": "last_call_timeout=1"}, everything),
        ({"standalone": None, "local-addr": HOSTS[HEAD]}, everything - {"MASTER_ADDR"}),
        ({"master-port": "7000", "master-addr": "localhost"}, set()),
        ({"rdzv-endpoint": f"{HEAD}:7000", "nnodes": "1:1", "rdzv-id": "7"}, set()),
        ({"rdzv-backend": "c10d", "rdzv-endpoint": "localhost:0", "rdzv-id": "run"}, address),
        ({"rdzv-backend": "c10d", "node-rank": "3"}, address),
    ]
    options, made_up = random.choice(ways)
    return [options], made_up


def head_addresses(random: Random, count: int) -> list[str]:
    """What each node calls the head, which comes first."""
    address = random.choice([HEAD, HOSTS[HEAD]])
    return [random.choice([address, address, "127.0.0.1", "localhost"])] + [address] * (count - 1)


def static(random: Random, hosts: list[str]) -> tuple[list[Options], set[str]]:
    count = len(hosts)
    size = random.choice([f"{count}", f"{count}", f"{count}:{count}", f"1:{count}"])
    style = random.choice(["default port", "port", "endpoint"])
    ranks = [0, *random.sample(range(1, count), count - 1)]
    meetings = []
    for rank, address in zip(ranks, head_addresses(random, count), strict=True):
        options: Options = {"nnodes": size, "node-rank": str(rank), "master-addr": address}
        if style == "port":
            options["master-port"] = "7000"
        elif style == "endpoint":
            options |= {"rdzv-endpoint": f"{address}:7000", "master-addr": "unused"}
            options |= {"rdzv-backend": "static", "rdzv-id": "7", "rdzv-conf": "timeout=60"}
        meetings.append(options)
    return meetings, set()


def c10d(random: Random, hosts: list[str]) -> tuple[list[Options], set[str]]:
    count = len(hosts)
    size = random.choice([f"{count}", f"{count}", f"1:{count}", f"{count}:{count + 2}"])
    last_call = 1 if size.endswith(f":{count + 2}") else 60
    port = random.choice(["", ":7000"])
    is_host = random.choice([None, None, "{is_head}", "1"])
    # These turn the order of the others round.
    local_addresses = random.choice([None, None, [HOSTS[HEAD], "gpu9", "gpu10"]])
    meetings = []
    for place, address in enumerate(head_addresses(random, count)):
        settings = f"last_call_timeout={last_call}"
        if is_host:
            settings += f",is_host={is_host.format(is_head=place == 0)}"
        options: Options = {"nnodes": size, "rdzv-backend": "c10d", "rdzv-conf": settings}
        options |= {"rdzv-endpoint": address + port, "node-rank": random.choice(["0", "1"])}
        if local_addresses:
            options["local-addr"] = local_addresses[place]
        meetings.append(options)
    return meetings, {"MASTER_ADDR", "MASTER_PORT"}


def console(random: Random) -> Options:
    choices = {
        "tee": STREAMS,
        "redirects": STREAMS,
        "local-ranks-filter": ["0", "1", "0,2"],
        "log-dir": ["logs", "logs", "/dev/null"],
    }
    return {
        flag: random.choice(values) for flag, values in choices.items() if random.random() < 0.3
    }


def extras(random: Random) -> Options:
    flags: Options = {
        "max-restarts": random.choice(["0", "2"]),
        "monitor-interval": "0.05",
        "start-method": "fork",
        "shutdown-timeout": "20",
        "virtual-local-rank": None,
    }
    return {flag: value for flag, value in flags.items() if random.random() < 0.2}


def tell_story(random: Random, backend: str, nodes: list[Node], options: Options) -> Story:
    story = Story(rank=random.randrange(sum(node.workers for node in nodes)))
    twist = random.choice(["none", "none", "signal", "failure"])
    if twist == "signal":
        story.signal = random.choice(["SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1"])
        if story.signal == "SIGUSR1":
            options["signals-to-handle"] = "SIGTERM,SIGUSR1"
    elif twist == "failure" and backend == "alone":
        options["max-restarts"] = str(random.randint(0, 2))
        story.failing_attempts = random.randint(1, 2)
    elif twist == "failure" and backend == "static":
        # After a failure on another node, torchrun's node 0 would wait for five minutes.
        options.pop("max-restarts", None)
        story = Story(rank=0, failing_attempts=1)
    return story


def command(random: Random, options: Options) -> list[str]:
    kind = random.choice(["script", "script", "module", "no-python"])
    if kind != "script":
        options[kind] = None
    script = {"script": ["worker.py"], "module": ["worker"], "no-python": ["python", "worker.py"]}
    separator = random.choice([[], [], [], ["--"]])
    return [*separator, *script[kind], *random.choices(ARGUMENTS, k=random.randint(0, 4))]


def spell(random: Random, options: Options, node: Node) -> None:
    for flag, value in random.sample(list(options.items()), len(options)):
        if random.random() < 0.15:
            node.variables[f"PET_{flag.upper().replace('-', '_')}"] = value or "1"
            continue
        long = random.choice([flag, flag, ABBREVIATIONS.get(flag, flag)])
        name = "--" + random.choice([long, long.replace("-", "_")])
        name = random.choice([name, SHORT.get(flag, name)])
        if value is None:
            node.words.append(name)
        else:
            node.words += random.choice([[name, value], [f"{name}={value}"]])
