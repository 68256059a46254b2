//! The sentences that `--help` and the man page share.

pub const SUMMARY: &str = "run one training image unchanged on every platform";
pub const EXAMPLES: [(&str, &str); 4] = [
    ("trainit --nproc gpu --keep-alive python train.py", "a worker per GPU, kept alive"),
    ("trainit --hosts a,b --nproc gpu python train.py", "a job on hosts a and b"),
    ("trainit --explain python train.py", "show the job, start nothing"),
    ("trainit-torchrun --nproc-per-node 8 train.py", "torchrun's command line"),
];
pub const USAGE: [&str; 2] = [
    "trainit [OPTION]... [--] [COMMAND [ARG]...]",
    "trainit dmlc-mpi -n WORKERS [-s SERVERS] [OPTION]... COMMAND [ARG]...",
];
pub const DESCRIPTION: &str = "trainit reads the platform's description of the job, exports what \
                               TensorFlow, PyTorch, JAX and DMLC need, starts the command, \
                               forwards signals to it and reaps orphans.";
pub const NOTES: [&str; 3] = [
    "Each option --foo-bar has the variable TRAINIT_FOO_BAR; the flag wins. --help, \
     --version and --install have none. TRAINIT_LOG filters the log. Durations take ms, s, m or \
     h; a bare number is seconds.",
    "In the command, %{TRAINIT_JOB_NODE_RANK} and any other TRAINIT_JOB_ variable is replaced, \
     without a shell.",
    "The exit status is the command's own, 128+n after signal n, 75 after a pause, 124 after a \
     hang, 125 for trainit's errors, 126 for a command that can't run and 127 for one that isn't \
     found.",
];
