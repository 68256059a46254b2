//! The observer in a plain Python, and `--stacks`. tests/e2e has the frameworks.

use crate::support::{Job, Live, Place, await_that, has_program, job};

/// Scripts announce that they have got somewhere with `reach`, and wait for the test with `hold`.
const PRELUDE: &str = "import os, sys, threading, time
def reach(): open('reached-' + os.environ.get('RANK', '0'), 'w').close()
def hold():
    while not os.path.exists('go'): time.sleep(0.01)
";

fn with_script(script: &str) -> Option<Job> {
    has_program("python3").then(|| job().file("train.py", format!("{PRELUDE}{script}")))
}

fn start(job: &Job, ranks: usize, command: &str) -> Live {
    let options = format!("--nproc {ranks} --keep-alive --status-file status");
    let live = job.start(Place::Subreaper, &format!("{options} {command}"));
    await_that(|| (0..ranks).all(|rank| job.path(&format!("reached-{rank}")).exists()));
    await_that(|| job.path("status").exists());
    live
}

fn stacks(job: &Job) -> String {
    job.run("--stacks --status-file status").succeeded()
}

/// A script announces a place just before it gets there.
fn stacks_with(job: &Job, words: &[&str]) -> String {
    let mut page = String::new();
    await_that(|| {
        page = stacks(job);
        words.iter().all(|word| page.contains(word))
    });
    page
}

fn release(live: Live) {
    std::fs::write(live.job.path("go"), "").unwrap();
    assert_eq!(live.finish().said(&[]).succeeded(), "");
}

#[test]
fn a_script_sees_and_prints_the_same_with_the_observer() {
    let script = "import signal
print(sys.path, sys.argv, threading.enumerate()[1:], signal.pthread_sigmask(signal.SIG_BLOCK, []))
print(getattr(sys.modules.get('sitecustomize'), '__file__', None), sys.excepthook, flush=True)
os.wait() if os.fork() else os._exit(0)
raise ValueError('the end')";
    let Some(job) = with_script(script) else { return };
    let job = job.file("own/sitecustomize.py", "").file("broken/sitecustomize.py", "1 / 0");
    for path in ["", "own", "broken", ":own"] {
        let job = job.clone().env("PYTHONPATH", path);
        let [off, on] =
            ["off", "on"].map(|it| job.run(&format!("--observe={it} python3 train.py x")));
        let of_python = |stderr: &str| -> Vec<String> {
            stderr.lines().filter(|line| !line.starts_with("trainit:")).map(str::to_owned).collect()
        };
        assert_eq!((&on.stdout, of_python(&on.stderr)), (&off.stdout, of_python(&off.stderr)));
        assert!(on.stdout.contains("'x'") && on.status == Some(1));
    }
}

#[test]
fn helper_programs_and_data_loaders_get_no_thread() {
    let script = "import multiprocessing, subprocess
COUNT = 'import os; print(len(os.listdir(\"/proc/self/task\")), flush=True)'
if __name__ == '__main__':
    exec(COUNT)
    subprocess.run([sys.executable, '-c', COUNT])
    for method in 'fork', 'spawn':
        loader = multiprocessing.get_context(method).Process(target=exec, args=(COUNT,))
        loader.start(); loader.join()";
    let Some(job) = with_script(script) else { return };
    assert_eq!(job.run("--observe=on python3 train.py").succeeded(), "2\n1\n1\n1\n");
}

#[test]
fn the_observers_thread_has_ended_before_python_does() {
    // A finalizer runs after every atexit function. A thread that is left then can crash Python.
    let script = "import _thread
class Last:
    def __del__(self, count=_thread._count, write=os.write): write(1, b'%d' % count())
while not _thread._count(): time.sleep(0.01)
last = Last()";
    let Some(job) = with_script(script) else { return };
    assert_eq!(job.run("--observe=on python3 -X dev train.py").said(&[]).succeeded(), "0");
}

#[test]
fn a_rank_that_is_stuck_in_a_finalizer_beneath_a_wrapper_is_not_run_again() {
    let script = "class Stuck:
    def __del__(self, sleep=time.sleep): sleep(1000)
if os.environ['RANK'] == '1': last = Stuck()";
    let Some(job) = with_script(script) else { return };
    job.run("--nproc 2 --hang-timeout 3 --max-restarts 1 sh -c 'python3 train.py; exit $?'")
        .failed(124, &["the training was over"]);
}

#[test]
fn stacks_are_grouped_and_the_job_goes_on() {
    let script = "def load(): reach(); hold()
def exchange(): reach(); hold()
load() if os.environ['RANK'] == '1' else exchange()";
    let Some(job) = with_script(script) else { return };
    let live = start(&job, 4, "sh -c 'python3 train.py; exit $?'");
    let page = stacks_with(&job, &["rank 1:\n", "ranks 0, 2-3:\n"]);
    let (rare, common) = page.split_once("ranks 0").unwrap();
    assert!(rare.contains("train.py:5 in load") && common.contains("train.py:6 in exchange"));
    release(live);
    job.run("--stacks --status-file status").failed(1, &["the job has ended"]);
}

#[test]
fn a_call_that_holds_the_gil_is_shown_and_not_interrupted() {
    // Any signal to the main thread would end `poll` early, with a failure.
    let script = "import ctypes, struct
os.mkfifo('pipe'); pipe = struct.pack('ihh', os.open('pipe', os.O_RDWR), 1, 0)
for _ in range(64): threading.Thread(target=threading.Event().wait, daemon=True).start()
def native_call(): return ctypes.PyDLL(None).poll(ctypes.create_string_buffer(pipe), 1, -1)
reach(); sys.exit(native_call() != 1)";
    let Some(job) = with_script(script) else { return };
    let live = start(&job, 1, "python3 train.py");
    stacks_with(&job, &["in native_call"]);
    std::fs::write(job.path("pipe"), "x").unwrap();
    release(live);
}

#[test]
fn the_main_thread_is_found_among_hundreds_and_its_import_is_named() {
    let script =
        "for _ in range(150): threading.Thread(target=threading.Event().wait, daemon=True).start()
import slow_library";
    let Some(job) = with_script(script) else { return };
    let job = job.file("slow_library.py", "import __main__; __main__.reach(); __main__.hold()");
    let live = start(&job, 1, "python3 train.py");
    assert!(stacks(&job).contains("importing slow_library"));
    release(live);
}

#[test]
fn an_isolated_python_runs_unobserved_and_stacks_say_so() {
    let Some(job) = with_script("reach(); hold()") else { return };
    let live = start(&job, 1, "python3 -I train.py");
    assert!(stacks(&job).contains("the observer doesn't run in it"));
    release(live);
}

#[test]
fn a_python_without_the_observer_is_named_once_and_no_other_program_is() {
    let Some(job) = with_script("reach(); hold()") else { return };
    let job = job.script(
        "run",
        "#!/bin/sh\ncase $RANK in
0) python3 train.py ;;
1) until [ -e go ]; do sleep 0.05; done ;;
*) python3 -c pass; PYTHONPATH=own sh -c 'echo $$ >>unobserved; exec python3 train.py' ;;
esac",
    );
    let live = job.start(Place::Subreaper, "--nproc 4 --hang-timeout auto:4s ./run");
    live.await_log("runs without the observer");
    std::fs::write(job.path("go"), "").unwrap();
    let log = live.finish().stderr;
    assert_eq!(log.lines().count(), 1, "{log}");
    let is_named = |pid| log.contains(&format!("(process {pid})"));
    assert!(job.read("unobserved").lines().any(is_named), "{log}");
}

/// NCCL needs a GPU, so this plays its flight recorder, in the format of PyTorch's `dump_json`.
const NCCL: &str = r#"import json, types
counters = {}
def dump(with_entries, only_active):
    assert not with_entries
    status = {str(group): {'last_completed_collective': str(completed), 'last_enqueued_collective': str(enqueued), 'last_started_collective': '-1'} for group, (enqueued, completed) in counters.items()}
    looked.set()
    return json.dumps({'pg_config': {'0': {'ranks': '[0]'}}, 'pg_status': status, 'version': '2.10'}, separators=',:').encode()
def show(*groups):
    counters.update(enumerate(groups))
    for _ in range(2): looked.clear(); looked.wait()
looked = threading.Event()
groups = {'world': {0: 0}}
sys.modules['torch._C._distributed_c10d'] = types.SimpleNamespace(_dump_nccl_trace_json=dump)
sys.modules['torch.distributed.distributed_c10d'] = types.SimpleNamespace(_world=types.SimpleNamespace(pg_group_ranks=groups))
"#;

#[test]
fn nccls_counters_show_which_ranks_wait() {
    let cases = [
        "show((1, -1))",
        "show((9, 9), (5, 3))",
        // A send after collectives, which has a number of its own.
        "show((9, 9)); show((1, 9))",
        "show((9, 9), (5, 5))",
        // A receive that completes after a later send.
        "show((5, 5)); show((5, 4))",
        // TORCH_NCCL_BLOCKING_WAIT.
        "show((-1, -1))",
        // destroy_process_group.
        "show((5, 4)); groups.clear()",
    ];
    let script = format!(
        "{NCCL}exec({cases:?}[int(os.environ['RANK'])])\nos.mkfifo(pipe := 'pipe-' + os.environ['RANK'])\nreach(); open(pipe)"
    );
    let Some(job) = with_script(&script) else { return };
    let live = start(&job, cases.len(), "python3 train.py");
    stacks_with(&job, &["ranks 0-2, waiting in a collective:\n", "ranks 3-6:\n"]);
    for rank in 0..cases.len() {
        std::fs::write(job.path(&format!("pipe-{rank}")), "").unwrap();
    }
    release(live);
}

#[test]
fn a_cleared_scratch_folder_costs_the_next_attempt_nothing() {
    let script = "import glob, shutil
if not os.path.exists('cleared'):
    for folder in glob.glob('trainit-observer-*'): shutil.rmtree(folder); open('cleared', 'w')
    sys.exit(1)
reach(); hold()";
    let Some(job) = with_script(script) else { return };
    let live = start(&job, 1, "python3 train.py");
    stacks_with(&job, &["in hold"]);
    release(live);
    assert_eq!(job.shell("ls | grep trainit-observer").stdout, "");
}

#[test]
fn a_program_that_closes_every_descriptor_gets_no_report_in_its_own_socket() {
    let script = "import socket
os.closerange(3, 100); pairs = [socket.socketpair() for _ in range(4)]
while len(os.listdir('/proc/self/task')) > 1: time.sleep(0.01)
for end, other in pairs: end.send(b'x'); other.send(b'y'); assert other.recv(99) + end.recv(99) == b'xy'";
    let Some(job) = with_script(script) else { return };
    job.run("--observe=on python3 train.py").succeeded();
}

#[test]
fn garbled_and_flooding_observers_are_dropped_and_the_real_one_is_still_heard() {
    let script = r#"import json, random, socket
name, key = os.environ['TRAINIT_JOB_OBSERVER'].split(',')[:2]
def line(**message): return json.dumps(message).encode() + b'\n'
def hello(**changes): return line(hello={'key': key, 'worker': 0, 'thread': -1, 'is_launched': False, **changes})
def connect(): peer = socket.socket(socket.AF_UNIX); peer.connect('\0' + name); return peer
def flood(first, rest):
    with connect() as peer:
        try:
            peer.sendall(first)
            while True: peer.sendall(rest)
        except OSError: pass
most = 2 ** 64 - 1
noise = random.Random(1).getrandbits(800_000).to_bytes(100_000, 'big')
extreme = line(report={'steps': most, 'rank': most, 'entered': [['g', most]] * 999, 'backlogs': [2 ** 32 - 1] * 999})
for rest in noise, b'x' * 99_999, b'[' * 99_999 + b'\n', extreme:
    for first in b'', hello(key='wrong'), hello(worker=most), hello(parent=os.getpid()): flood(first, rest)
silent = [connect() for _ in range(600)]
reach(); hold()"#;
    let Some(job) = with_script(script) else { return };
    let live = start(&job, 1, "python3 train.py");
    stacks_with(&job, &["in hold"]);
    release(live);
}

#[test]
fn a_traceback_that_the_script_printed_itself_is_not_the_cause_of_its_exit() {
    let script = "import traceback
try: raise ConnectionResetError('by storage')
except OSError: traceback.print_exc()
sys.exit('loss is NaN')";
    let Some(job) = with_script(script) else { return };
    job.run("--observe=on --log-dir logs --report report python3 train.py").failed(1, &[]);
    assert!(job.json("report")["first_failure"]["exception"].is_null());
}
