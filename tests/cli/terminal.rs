//! On a real pseudo-terminal: as `docker run -it` starts trainit, and from an interactive shell.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;

use nix::fcntl::{FcntlArg, FdFlag};
use nix::libc::{SIGCONT, SIGINT, SIGUSR1};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, tcgetpgrp};

use crate::remote::becomes_readable;
use crate::support::{Live, Place, job};

const SHELL: &str = "bash --norc --noediting -i";

struct Terminal {
    live: Live,
    master: File,
    unread: String,
}

impl Terminal {
    fn run(place: Place, line: &str) -> Self {
        let pty = nix::pty::openpty(None, None).unwrap();
        // A copy in another process would keep the terminal from closing.
        nix::fcntl::fcntl(&pty.master, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
        let live = job().env("PS1", "prompt>").start_with(
            &format!("{} setsid --ctty {line}", place.prefix()),
            |command| {
                let end = || pty.slave.try_clone().unwrap();
                command.stdin(end()).stdout(end()).stderr(end());
            },
        );
        Self { live, master: pty.master.into(), unread: String::new() }
    }

    fn shell() -> Self {
        let mut terminal = Self::run(Place::Subreaper, SHELL);
        terminal.expect("prompt>");
        terminal
    }

    fn foreground(&self) -> Pid {
        tcgetpgrp(&self.master).unwrap()
    }

    fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    /// Returns what came before `text`.
    #[track_caller]
    fn expect(&mut self, text: &str) -> String {
        while !self.unread.contains(text) {
            let is_ready = becomes_readable(self.master.as_fd());
            let mut buffer = [0; 1024];
            let count = if is_ready { self.master.read(&mut buffer).unwrap_or(0) } else { 0 };
            assert!(count > 0, "no {text:?} in {:?}", self.unread);
            self.unread += &String::from_utf8_lossy(&buffer[..count]);
        }
        let (before, after) = self
            .unread
            .split_once(text)
            .map(|(before, after)| (before.to_owned(), after.to_owned()))
            .unwrap();
        self.unread = after;
        before
    }
}

#[test]
fn a_shell_under_pid_1_has_job_control() {
    if Place::Pid1.is_possible() {
        let mut terminal = Terminal::run(Place::Pid1, &format!("trainit --env-file none {SHELL}"));
        assert!(!terminal.expect("prompt>").contains("job control"));
        terminal.press("$PROBE victim worker\n");
        let mut worker = terminal.live.probe("worker");
        terminal.press("\x1a");
        terminal.expect("Stopped");
        terminal.press("fg\n");
        worker.run("ping");
        worker.tell("exit 5");
        terminal.press("exit\n");
        terminal.live.finish().failed(5, &[]);
    }
}

#[test]
fn ctrl_c_arrives_once() {
    for (place, options) in
        Place::with_proc().flat_map(|place| ["", "-c", "-g"].map(|options| (place, options)))
    {
        let mut terminal = Terminal::run(
            place,
            &format!("trainit --env-file none -r USR2:USR1 {options} probe serve worker"),
        );
        let mut worker = terminal.live.probe("worker");
        terminal.press("\x03");
        worker.expect_signal(SIGINT);
        // Once this has come through trainit, so would a second SIGINT have.
        worker.tell("signal-parent");
        let lines: Vec<_> = (0..2).filter_map(|_| worker.next_line()).collect();
        assert!(
            lines.contains(&format!("signal {SIGUSR1}")) && lines.contains(&"ok".to_owned()),
            "{lines:?}"
        );
    }
}

#[test]
fn ctrl_c_that_kills_the_wrapper_leaves_the_worker_to_save() {
    let mut terminal = Terminal::run(
        Place::Subreaper,
        r#"trainit sh -c 'env --default-signal "$PROBE" serve worker & wait'"#,
    );
    let mut worker = terminal.live.probe("worker");
    terminal.press("\x03");
    worker.expect_signal(SIGINT);
    worker.run("out saved");
    worker.tell("exit 0");
    terminal.expect("stopped by SIGINT");
}

#[test]
fn ctrl_c_on_a_pipeline_keeps_the_save() {
    for place in Place::with_proc() {
        let line = r#"trainit --env-file none bash -c '"$PROBE" serve worker | tee log'"#;
        let mut terminal = Terminal::run(place, line);
        let (mut trainer, mut loader) = terminal.live.trainer("worker");
        trainer.run(r"out step\n");
        terminal.expect("step");
        terminal.press("\x03");
        trainer.expect_signal(SIGINT);
        trainer.run("await-looks");
        loader.run("ping");
        trainer.run(r"out saved\n");
        trainer.tell("exit 0");
        terminal.expect("stopped by SIGINT");
        assert_eq!(terminal.live.job.read("log"), "step\nsaved\n");
    }
}

#[test]
fn ctrl_z_under_pid_1_freezes_nothing_and_says_why() {
    if !Place::Pid1.is_possible() {
        return;
    }
    for (options, names) in [("--nproc 2", &["0", "1"][..]), ("--nproc 1", &["0"])] {
        let line = format!("trainit --env-file none {options} probe victim {{rank}}");
        let mut terminal = Terminal::run(Place::Pid1, &line);
        let mut workers: Vec<_> = names.iter().map(|name| terminal.live.probe(name)).collect();
        // First with the terminal where trainit put it, then with a worker that has read from it.
        for word in ["first", "second"] {
            terminal.press("\x1a");
            terminal.expect("Ctrl-Z is ignored");
            for worker in &mut workers {
                worker.run("ping");
            }
            workers[0].tell("read");
            terminal.press(&format!("{word}\n"));
            assert_eq!(workers[0].next_line().as_deref(), Some(word));
        }
    }
}

#[test]
fn ctrl_z_returns_the_prompt_and_fg_the_terminal() {
    for line in [
        "$TRAINIT $PROBE victim worker",
        "$TRAINIT $PROBE victim worker | cat",
        "sh -c '$TRAINIT $PROBE victim worker; exit'",
    ] {
        let mut terminal = Terminal::shell();
        terminal.press(&format!("{line}\n"));
        let mut worker = terminal.live.probe("worker");
        for word in ["before", "after"] {
            worker.tell("read");
            terminal.press(&format!("{word}\n"));
            assert_eq!(worker.next_line().as_deref(), Some(word));
            terminal.press("\x1a");
            terminal.expect("Stopped");
            terminal.expect("prompt>");
            terminal.press("fg\n");
            worker.run("ping");
        }
    }
}

#[test]
fn in_the_background_it_leaves_the_terminal_alone() {
    let mut terminal = Terminal::shell();
    let shell = terminal.foreground();
    // The shell takes the terminal back at each prompt, so it must not get to one.
    terminal.press("$TRAINIT $PROBE serve worker & read -r word; echo got-$word\n");
    let mut worker = terminal.live.probe("worker");
    assert_eq!(terminal.foreground(), shell);
    kill(Live::parent_of(worker.pid), Signal::SIGCONT).unwrap();
    worker.expect_signal(SIGCONT);
    assert_eq!(terminal.foreground(), shell);
    terminal.press("typed\n");
    terminal.expect("got-typed");
}

#[test]
fn a_calling_script_can_read_the_terminal_afterwards() {
    let mut terminal = Terminal::shell();
    terminal.press("sh -c '$TRAINIT $PROBE victim worker; read word; echo got-$word'\n");
    let mut worker = terminal.live.probe("worker");
    worker.tell("read");
    terminal.press("first\n");
    assert_eq!(worker.next_line().as_deref(), Some("first"));
    worker.tell("exit 0");
    terminal.press("second\n");
    terminal.expect("got-second");
}

#[test]
fn ctrl_c_ends_a_loop() {
    let mut terminal = Terminal::shell();
    terminal.press("for run in 1 2; do $TRAINIT $PROBE victim worker; echo after-$run; done\n");
    let _worker = terminal.live.probe("worker");
    terminal.press("\x03");
    assert!(!terminal.expect("prompt>").contains("after-1"));
}

#[test]
fn workers_write_to_a_terminal_under_every_option() {
    let worker = "sh -c '[ -t 1 ] && [ -t 2 ] && echo is-a-terminal; echo end'";
    for options in ["--max-restarts 1", "--label", "--nproc 2 --log-dir logs", "--hang-timeout 1m"]
    {
        let mut terminal = Terminal::run(Place::Subreaper, &format!("trainit {options} {worker}"));
        assert!(terminal.expect("end").contains("is-a-terminal"), "{options}");
    }
}

#[test]
fn a_stream_that_is_redirected_is_no_terminal() {
    let mut terminal = Terminal::shell();
    terminal.press("$TRAINIT --label sh -c '[ ! -t 1 ] && [ -t 2 ]' >file; echo status-$?\n");
    terminal.expect("status-0");
}

#[test]
fn bytes_pass_the_workers_terminal_unchanged() {
    let line = r#"trainit --log-dir logs sh -c 'printf "a\tb\r\033[1m\377\n"; seq 20000'"#;
    let mut terminal = Terminal::run(Place::Subreaper, line);
    // The one carriage return before each newline is the real terminal's.
    assert_eq!(terminal.expect("1\r\n2\r\n"), "a\tb\r\x1b[1m\u{fffd}\r\n");
    terminal.expect("\n20000\r\n");
    let job = terminal.live.job.clone();
    terminal.live.finish().succeeded();
    let numbers: String = (1..=20000).map(|number| format!("{number}\n")).collect();
    let log = std::fs::read(job.path("logs/attempt-0/rank-0.log")).unwrap();
    assert!(log == [b"a\tb\r\x1b[1m\xff\n", numbers.as_bytes()].concat());
}

#[test]
fn the_workers_terminal_follows_the_windows_size() {
    let script = "trap 'stty size <&2; exit' WINCH; stty size <&2; while :; do sleep 0.02; done";
    // With `-i` the shell has the real terminal, and so trainit gets no signal. A label takes room.
    for (options, shell, margin) in
        [("--max-restarts 1", "sh", 0), ("--max-restarts 1", "sh -i +m", 0), ("--label", "sh", 4)]
    {
        let mut terminal = Terminal::shell();
        std::fs::write(terminal.live.job.path("script"), script).unwrap();
        terminal.press(&format!("stty rows 30 cols 90; $TRAINIT {options} {shell} script\n"));
        terminal.expect(&format!("30 {}", 90 - margin));
        let mut resize = std::process::Command::new("stty");
        resize.args(["cols", "120"]).stdin(terminal.master.try_clone().unwrap());
        assert!(resize.status().unwrap().success());
        terminal.expect(&format!("30 {}", 120 - margin));
    }
}

#[test]
fn colours_hide_neither_an_error_nor_progress() {
    let colourful = r"printf '\033[1;35mValueError\033[0m: \033[35mbad\033[0m\n' >&2; exit 1";
    let job = job().file("script", colourful);
    job.run("--log-dir logs --report report sh script").failed(1, &[]);
    assert_eq!(job.json("report")["worker"]["stderr_tail"][0], "ValueError: bad");

    let steps = r"for n in $(seq 12); do printf '\033[31mstep\033[0m %s\n' $n; sleep 0.1; done";
    let finished = job.file("script", steps).run("--hang-timeout 1s --progress 'step *' sh script");
    finished.succeeded();
}

#[test]
fn a_person_at_the_terminal_is_no_crash() {
    for (key, status) in [("\x03", 130), ("\x1c", 131)] {
        // The worker has the terminal to itself once it has read from it.
        for first in ["true", "read line"] {
            let command = format!("sh -c '{first}; exec $PROBE serve worker'");
            let line = format!("trainit --max-restarts 3 --report report {command}");
            let mut terminal = Terminal::run(Place::Subreaper, &line);
            terminal.press("\n");
            let mut worker = terminal.live.probe("worker");
            terminal.press(key);
            worker.expect_signal(status - 128);
            worker.tell(&format!("exit {status}"));
            let job = terminal.live.job.clone();
            assert_eq!(terminal.live.finish().status, Some(status));
            let report = job.json("report");
            assert_eq!((&report["outcome"], &report["restarts"]), (&"stopped".into(), &0.into()));
        }
    }
}

#[test]
fn ctrl_c_or_a_closed_terminal_ends_a_linked_job_on_every_node() {
    for (is_closed, signal) in [(false, SIGINT), (true, nix::libc::SIGHUP)] {
        let cluster = crate::support::Cluster::of(2);
        let arguments = "--max-restarts 3 probe victim worker";
        let mut other = cluster.start(0, arguments);
        let facts = "--num-nodes 2 --node-rank 1 --coordinator-host 127.0.0.1 --nproc 1";
        let line = format!("env --default-signal trainit {facts} --link-port {}", cluster.port);
        let mut terminal = Terminal::run(Place::Subreaper, &format!("{line} {arguments}"));
        let workers = [other.probe("worker"), terminal.live.probe("worker")];
        if is_closed {
            terminal.master = File::open("/dev/null").unwrap();
        } else {
            terminal.press("\x03");
        }
        for mut worker in workers {
            worker.expect_end();
        }
        other.finish().failed(128 + signal, &["stopped by", "on node 1"]);
    }
}

#[test]
fn the_third_ctrl_c_kills_and_the_second_says_so() {
    let job = "--nproc 2 probe serve {rank}";
    let mut terminal = Terminal::run(Place::Subreaper, &format!("trainit {job}"));
    let mut workers = ["0", "1"].map(|rank| terminal.live.probe(rank));
    for _ in 0..2 {
        terminal.press("\x03");
        workers.iter_mut().for_each(|worker| worker.expect_signal(SIGINT));
    }
    terminal.expect("a third Ctrl-C");
    terminal.press("\x03");
    terminal.expect("SIGKILL at the third Ctrl-C");
    assert_eq!(terminal.live.finish().status, Some(137));
}
