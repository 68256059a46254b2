"""`--metrics` with a real Prometheus, and the configuration and alert rules in docker/."""

import json
import re
import shutil

import yaml
from harness.hosts import NODES
from harness.paths import EXAMPLES, program, worker
from harness.process import run

PROMTOOL = program("prometheus", "promtool")

# Series that make each alert fire, in promtool's notation, with a sample each minute.
TROUBLES = {
    "TrainingStalled": {"trainit_stalled{}": "1x99"},
    "TrainingHung": {"trainit_hangs_total{}": "0x85 1x14"},
    "TrainingKeepsRestarting": {"trainit_restarts_total{}": "0x80 1 2 3x17"},
    "TrainingWaitsForNodes": {'trainit_nodes{state="lost"}': "2x99"},
    "TrainingLostNodeZero": {"trainit_link_up{}": "0x99", "trainit_covers_job{}": "0x99"},
    "TrainingHasStraggler": {'trainit_straggler_seconds{rank="3"}': "0.2x99"},
    "TrainingGoodputLow": {
        "trainit_goodput_ratio{}": "0.5x99",
        'trainit_time_seconds{part="training"}': "0+30x99",
        'trainit_time_seconds{part="lost"}': "0+30x99",
    },
    "TrainingMemoryNearLimit": {
        "trainit_memory_bytes{}": "95x99",
        "trainit_memory_limit_bytes{}": "100x99",
    },
}
# A job that had one hang an hour ago.
HEALTHY = {
    "trainit_covers_job{}": "1x99",
    "trainit_stalled{}": "0x99",
    "trainit_hangs_total{}": "0x29 1x70",
    "trainit_restarts_total{}": "0x29 1x70",
    'trainit_nodes{state="running"}': "3x99",
    "trainit_link_up{}": "1x99",
    "trainit_goodput_ratio{}": "0.9x99",
    'trainit_time_seconds{part="training"}': "0+54x99",
    'trainit_time_seconds{part="lost"}': "0+6x99",
    "trainit_memory_bytes{}": "50x99",
    "trainit_memory_limit_bytes{}": "100x99",
}


def rule_test(series, alerts):
    target = '{job="train",instance="node1:9400",'
    inputs = [{"series": name.replace("{", target), "values": it} for name, it in series.items()]
    firing = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "90m",
        "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in alerts],
    }
    return {"interval": "1m", "input_series": inputs, "promql_expr_test": [firing]}


def test_each_alert_fires_for_its_trouble_alone(tmp_path):
    run(PROMTOOL, "check", "config", EXAMPLES / "prometheus.yml")
    rules = EXAMPLES / "alerts.yml"
    assert re.findall(r"alert: (\w+)", rules.read_text()) == list(TROUBLES)
    tests = [rule_test(HEALTHY, [])]
    tests += [rule_test({**HEALTHY, **series}, [alert]) for alert, series in TROUBLES.items()]
    suite = tmp_path / "suite.yml"
    suite.write_text(yaml.dump({"rule_files": [str(rules)], "tests": tests}))
    run(PROMTOOL, "test", "rules", suite)


def start_prometheus(cluster):
    shutil.copy(EXAMPLES / "alerts.yml", cluster.shared)
    configuration = (EXAMPLES / "prometheus.yml").read_text().replace("15s", "500ms")
    (cluster.shared / "prometheus.yml").write_text(configuration)
    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=/tmp/series"]
    return cluster.start(program("prometheus", "prometheus"), *options, host="node3")


def query(cluster, expression):
    """The labels of each series that matches. None matches while Prometheus starts."""
    command = f"{PROMTOOL} query instant -o json http://localhost:9090 '{expression}' || echo []"
    return [sample["metric"] for sample in json.loads(cluster.shell(command, host="node3"))]


def test_prometheus_follows_three_hosts_and_a_hang_fires_one_alert(cluster):
    start_prometheus(cluster)
    options = [f"--hosts={','.join(NODES)}", "--nproc=1", "--keep-alive", "--metrics=9400"]
    options += ["--hang-timeout=auto:3s", "--events=events", "--on-event=tee -a heard"]
    command = ["trainit", *options, *worker("torch", "endless_trainer")]
    job = [cluster.start(*command, host=host, env={"OMP_NUM_THREADS": "1"}) for host in NODES]

    def await_series(expression, count):
        job[0].wait_for(lambda: len(query(cluster, expression)) == count, expression)

    await_series('trainit_steps_total{instance="node1:9400"} > 0', len(NODES))
    await_series("trainit_goodput_ratio > 0", len(NODES))
    assert [it["instance"] for it in query(cluster, "trainit_covers_job == 1")] == ["node1:9400"]
    assert query(cluster, "up == 0 or ALERTS") == []
    for host in NODES:
        page = f"busybox wget -q -O - http://{host}:9400/metrics"
        cluster.shell(f"set -o pipefail; {page} | {PROMTOOL} check metrics")

    (cluster.shared / "hang").touch()
    await_series('ALERTS{alertname="TrainingHung", alertstate="firing"}', 1)
    await_series("trainit_restarts_total == 1", len(NODES))
    assert query(cluster, 'max_over_time(ALERTS{alertname="TrainingStalled"}[5m])')
    await_series('trainit_time_seconds{instance="node1:9400", part="stalled"} >= 2', 1)
    assert re.search(r"restart 1 cost .*stalled", cluster.shell("trainit --status"))

    for node in job:
        node.signal("TERM")
    assert [node.wait() for node in job] == [143] * len(NODES)
    assert re.search(r"goodput at most [\d.]+% of .*\[#+!+>+", job[0].stderr)
    events = (cluster.shared / "events").read_text()
    assert (cluster.shared / "heard").read_text() == events
    (hang,) = [event for event in map(json.loads, events.splitlines()) if event["event"] == "hang"]
    assert (hang["rank"], hang["failed_host"], hang["will_restart"]) == (1, "node2", True)
