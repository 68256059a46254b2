//! `--events`, `--on-event` and `--metrics`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use nix::libc::{SIGTERM, SIGUSR1};
use serde_json::{Value, json};

use crate::remote::TIMEOUT;
use crate::support::{Cluster, Job, Place, await_that, free_port, has_program, job};

const FAILS_ONCE: &str = "sh -c '[ $TRAINIT_JOB_RESTART_COUNT = 1 ]'";

fn events(job: &Job, file: &str) -> Vec<Value> {
    job.read(file).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn names(job: &Job, file: &str) -> Vec<String> {
    events(job, file).iter().map(|event| event["event"].as_str().unwrap().to_owned()).collect()
}

fn ask(port: u16, request: &[u8]) -> String {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_read_timeout(Some(TIMEOUT)).unwrap();
    stream.write_all(request).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

fn scrape(port: u16) -> String {
    ask(port, b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
}

#[test]
fn the_file_and_the_command_get_the_same_events_in_order() {
    let job = job();
    let options = "--max-restarts 1 --events new/events --on-event \"sh -c 'cat >>heard; exit 1'\"";
    let finished = job.run(&format!("{options} {FAILS_ONCE}"));
    assert_eq!(finished.stderr.matches("--on-event command failed with status 1").count(), 1);
    finished.succeeded();
    assert_eq!(names(&job, "new/events"), ["start", "failure", "start", "end"]);
    assert_eq!(job.read("heard"), job.read("new/events"));
    let [_, failure, second, end] = &events(&job, "heard")[..] else { panic!() };
    assert_eq!(
        json!([failure["schema"], failure["attempt"], failure["status"], failure["will_restart"]]),
        json!([1, 0, 1, true])
    );
    assert_eq!(
        json!([second["attempt"], end["outcome"], end["exit_code"], end["goodput"]]),
        json!([1, "succeeded", 0, null])
    );
}

#[test]
fn a_stop_and_a_hang_are_events() {
    let job = job();
    let mut live = job.start(Place::Subreaper, "--events events probe victim worker");
    let _worker = live.probe("worker");
    live.signal(SIGTERM);
    live.finish().failed(143, &[]);
    assert_eq!(names(&job, "events"), ["start", "stop", "end"]);
    assert_eq!(events(&job, "events")[1]["signal"], "SIGTERM");

    job.run("--events hung --hang-timeout 300ms sleep 600").failed(124, &[]);
    let mut hung = names(&job, "hung");
    hung.retain(|name| name != "stall");
    assert_eq!(hung, ["start", "hang", "end"]);
}

#[test]
fn a_workers_text_stays_text_in_an_event() {
    let text = r#"ValueError: "}\n{"event":"end"} $(touch planted) `touch planted` '"#;
    let job = job().file("text", format!("Traceback (most recent call last):\n{text}\n"));
    job.run("--on-event 'tee -a heard' sh -c 'cat text >&2; exit 1'").failed(1, &[]);
    assert_eq!(names(&job, "heard"), ["start", "failure", "end"]);
    assert!(events(&job, "heard")[1]["message"].as_str().unwrap().contains(text));
    assert!(!job.path("planted").exists());
}

#[test]
fn a_command_that_never_ends_gets_no_stop_and_delays_no_restart() {
    let places = [Place::Subreaper, Place::Pid1, Place::Pid1WithoutProc];
    for place in places.into_iter().filter(|place| place.is_possible()) {
        let hook = r#"read -r line; case $line in *'"event":"start"'*'"attempt":0'*)
            exec "$PROBE" serve notifier; esac"#;
        let options = "--env-file none --status-file status --max-restarts 1 --on-event 'sh hook'";
        let mut live =
            job().file("hook", hook).start(place, &format!("{options} probe victim worker"));
        let mut notifier = live.probe("notifier");
        live.probe("worker").tell("exit 3");
        let _worker = live.probe("worker");
        notifier.run("ping");
        notifier.tell("exit 0");
        live.signal(SIGTERM);
        live.finish().failed(143, &[]);
    }
}

#[test]
fn a_command_that_outlasts_the_job_is_ended_after_the_report() {
    let job = job();
    job.run("--report report --on-event \"sh -c 'cat >>heard; exec sleep 600'\" true")
        .said(&["--on-event", "was killed"])
        .succeeded();
    assert_eq!(names(&job, "heard"), ["start", "end"]);
    assert_eq!(job.json("report")["outcome"], "succeeded");
}

#[test]
fn only_node_0_tells_of_a_linked_jobs_events() {
    let options = "--max-restarts 1 --events events --on-event 'tee -a heard'";
    let nodes = Cluster::of(3).start_all(&format!("{options} {FAILS_ONCE}"));
    let jobs: Vec<_> = nodes.iter().map(|node| node.job.clone()).collect();
    nodes.into_iter().for_each(|node| _ = node.finish().succeeded());
    assert_eq!(names(&jobs[0], "heard"), ["start", "failure", "start", "end"]);
    assert!(jobs[1..].iter().all(|job| !job.path("heard").exists()));
}

#[test]
fn node_1_tells_of_the_end_when_node_0_is_lost() {
    let options = "--hang-timeout 1s --wait-peers 3s --on-event 'tee -a heard' probe victim worker";
    let mut nodes = Cluster::of(3).start_all(options);
    let mut workers: Vec<_> = nodes.iter_mut().map(|node| node.probe("worker")).collect();
    drop(nodes.remove(0));
    workers[1..].iter_mut().for_each(|worker| worker.tell("exit 1"));
    let jobs: Vec<_> = nodes.iter().map(|node| node.job.clone()).collect();
    nodes.into_iter().for_each(|node| assert_ne!(node.finish().status, Some(0)));
    assert_eq!(names(&jobs[0], "heard").last().unwrap(), "end");
    assert!(!jobs[1].path("heard").exists());
}

#[test]
fn the_file_stays_whole_across_requeues_and_after_a_torn_line() {
    let job = job();
    job.run("--events events false").failed(1, &[]);
    assert!(job.run("--status --events events").failed(1, &[]).stdout.contains("status 1"));
    job.shell(r#"printf '{"schema":1,"eve' >>events"#).succeeded();
    job.run("--events events true").succeeded();
    let file = job.read("events");
    assert_eq!(file.lines().filter(|line| line.ends_with('}')).count(), 5, "{file}");
    let history = job.dump("--status=json --events events");
    assert_eq!(json!([history["allocations"], history["unreadable_lines"]]), json!([2, 1]));
    assert!(job.run("--status --events events").succeeded().contains("no step was seen"));

    job.run("--status --events missing").failed(1, &["missing", "no such file"]);
    let job = job.file("newer", r#"{"schema":2}"#).file("other", "step 1\n");
    job.run("--status --events newer").failed(1, &["a newer trainit"]);
    job.run("--status --events other").failed(1, &["holds no event"]);
}

#[test]
fn an_events_file_of_schema_1_is_read() {
    let stored = include_str!("stored/events-1.jsonl");
    for text in [stored.to_owned(), format!("\u{feff}{}\r\n", stored.replace('\n', "\r\n"))] {
        let page = job().file("events", text).run("--status --events events").succeeded();
        insta::allow_duplicates! { insta::assert_snapshot!(page) }
    }
}

#[test]
fn a_full_disk_leaves_no_half_line_and_its_events_come_later() {
    let job = job();
    // A write that crosses this limit is cut short, as on a disk that fills.
    let line = "prlimit --fsize=600: trainit --env-file none --max-restarts 3";
    let mut live = job.start_with(&format!("{line} --events events probe victim worker"), |it| {
        it.stderr(std::process::Stdio::piped());
    });
    let mut log = BufReader::new(live.child.stderr.take().unwrap());
    live.probe("worker").tell("exit 3");
    let mut worker = live.probe("worker");
    let mut lines = (&mut log).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("(--events)") && line.contains("training goes on")));
    job.shell(&format!("prlimit --pid {} --fsize=unlimited:", live.pid())).succeeded();
    worker.tell("exit 0");
    live.finish().succeeded();
    assert_eq!(names(&job, "events"), ["start", "failure", "start", "end"]);
}

#[test]
fn a_pipe_that_is_read_late_gets_whole_lines_and_delays_no_restart() {
    let job = job();
    job.shell("mkfifo events").succeeded();
    job.refused("--events events", &["--events"]);
    let pipe = std::fs::File::options().read(true).write(true).open(job.path("events")).unwrap();
    nix::fcntl::fcntl(&pipe, nix::fcntl::FcntlArg::F_SETPIPE_SZ(4096)).unwrap();
    let options = "--max-restarts 1 --restart-reset 1ms --events events";
    let script = r#"sleep 0.01; [ $TRAINIT_JOB_RESTART_COUNT = 20 ] && exec "$PROBE" serve worker"#;
    let job = job.file("script", script);
    let mut live = job.start(Place::Subreaper, &format!("{options} sh script"));
    live.probe("worker").tell("exit 0");
    let lines = BufReader::new(pipe).lines().map(Result::unwrap);
    let events = lines.map(|line| serde_json::from_str::<Value>(&line).unwrap());
    assert_eq!(events.take_while(|event| event["event"] != "end").count(), 41);
    live.finish().succeeded();
}

#[test]
fn the_status_the_page_the_last_lines_the_report_and_the_events_give_one_account() {
    // All that the observer asks of PyTorch. tests/e2e/test_metrics.py has the real one.
    let optimizer = "hooks = []\nregister_optimizer_step_post_hook = hooks.append";
    let script = "import torch.optim.optimizer as optimizer, os, json
optimizer.hooks[0](optimizer)
os.system('$PROBE victim worker')
os._exit(3 if os.environ['TRAINIT_JOB_RESTART_COUNT'] == '0' else 0)";
    if !has_program("python3") {
        return;
    }
    let job = job().file("torch/optim/optimizer.py", optimizer).file("train.py", script);
    let port = free_port();
    let options =
        format!("--keep-alive --events events --report report --metrics localhost:{port}");
    let mut live = job.start(Place::Subreaper, &format!("{options} python3 train.py"));
    for attempt in 1..=2 {
        let mut worker = live.probe("worker");
        await_that(|| job.read("events").matches("first_step").count() == attempt);
        await_that(|| scrape(port).contains("\ntrainit_goodput_is_upper_bound 1\n"));
        await_that(|| job.run("--status").stdout.contains("\ngoodput at most "));
        worker.tell("exit 0");
    }
    let finished = live.finish();
    let restart = "restart 1 cost ";
    let last_line = finished.stderr.lines().last().unwrap();
    assert!(last_line.contains(restart) && last_line.contains("status 3"), "{finished:?}");
    finished.said(&["trainit: goodput at most "]).succeeded();

    let goodput = &job.json("report")["goodput"];
    assert_eq!(&events(&job, "events").last().unwrap()["goodput"], goodput);
    let history = job.dump("--status=json --events events");
    assert_eq!(history["goodput"]["restarts"], goodput["restarts"]);
    assert_eq!(history["goodput"]["seconds"]["training"], goodput["seconds"]["training"]);
    assert!(job.run("--status --events events").succeeded().contains(restart));
}

#[test]
fn events_can_go_to_stdout_and_a_probe_still_sees_the_live_job() {
    assert_eq!(job().run("--events /dev/stdout true").succeeded().lines().count(), 2);
    let job = job().vars("TRAINIT_EVENTS=events");
    let mut live = job.start(Place::Subreaper, "probe serve worker");
    let _worker = live.probe("worker");
    await_that(|| job.run("--status").succeeded().starts_with("running"));
}

#[test]
fn what_cannot_work_starts_nothing() {
    let job = job().file("file", "");
    job.refused("--events file/events", &["--events", "file/events"]);
    job.refused("--on-event missing-notifier", &["--on-event", "missing-notifier"]);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    job.refused(&format!("--metrics {address}"), &["--metrics", "in use", "free port"]);
}

#[test]
fn the_page_follows_the_job_and_its_host_stays_text() {
    let port = free_port();
    let options = format!("--max-restarts 1 --metrics localhost:{port} probe victim worker");
    let mut live = job().on(r#"a"b\c"#).start(Place::Subreaper, &options);
    live.probe("worker").tell("exit 3");
    let _worker = live.probe("worker");
    await_that(|| scrape(port).contains("\ntrainit_restarts_total 1\n"));
    await_that(|| scrape(port).contains("\ntrainit_phase{phase=\"running\"} 1\n"));
    let page = scrape(port);
    assert!(
        page.starts_with("HTTP/1.1 200 OK\r\n") && page.contains(r#"host="a\"b\\c"}"#),
        "{page}"
    );
    assert!(page.contains("\ntrainit_failures_total 1\n") && !page.contains("goodput"), "{page}");

    let age = || {
        let page = scrape(port);
        let line = page.lines().find_map(|it| it.strip_prefix("trainit_seconds_since_progress "));
        line.unwrap().parse::<f64>().unwrap()
    };
    let before = age();
    await_that(|| age() > before);
}

#[test]
fn slow_silent_oversized_and_many_clients_change_nothing() {
    let port = free_port();
    let options = format!("-c --metrics 127.0.0.1:{port} probe serve worker");
    let mut live = job().start(Place::Subreaper, &options);
    let mut worker = live.probe("worker");
    let connect = || TcpStream::connect(("127.0.0.1", port)).unwrap();
    let _silent: Vec<_> = (0..200).map(|_| connect()).collect();
    let mut slow = connect();
    slow.write_all(b"GET /met").unwrap();

    let oversized = format!("GET /metrics HTTP/1.1\r\nCookie: {}\r\n\r\n", "x".repeat(100_000));
    for (request, status) in [
        (oversized.as_bytes(), "431"),
        (b"\x16\x03\x01\x02\x00", "400"),
        (b"POST /metrics HTTP/1.1\r\nContent-Length: 4\r\n\r\nstop", "405"),
        (b"GET /stop HTTP/1.1\r\n\r\n", "404"),
        (b"GET /metrics?format=text HTTP/1.0\n\n", "200"),
    ] {
        assert_eq!(ask(port, request).split(' ').nth(1), Some(status));
    }
    assert!(ask(port, b"HEAD /metrics HTTP/1.1\r\n\r\n").ends_with("\r\n\r\n"));
    slow.write_all(b"rics HTTP/1.1\r\n\r\n").unwrap();
    let mut answer = String::new();
    slow.read_to_string(&mut answer).unwrap();
    assert!(answer.contains("trainit_restarts_total 0"));

    assert!(live.tcp_sockets() <= 33);
    live.signal(SIGUSR1);
    worker.expect_signal(SIGUSR1);
    worker.tell("exit 0");
    live.finish().succeeded();
}
