//! Calls that may never return, made so that trainit still does.

use std::cell::Cell;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::Builder;
use std::time::{Duration, Instant};

pub const STACK_BYTES: usize = 256 << 10;
/// After this long without an answer, the calls that wait behind a stuck one get more threads.
const SLOW_CALL: Duration = Duration::from_millis(20);

type Task = Box<dyn FnOnce() + Send>;

/// Starts a thread that nobody joins.
pub fn start(task: Task) -> io::Result<()> {
    Builder::new().stack_size(STACK_BYTES).spawn(task).map(drop)
}

/// A panic ends trainit, so a poisoned lock guards nothing half done.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes one call in a thread. If it outlasts `timeout` it gives `None`, and is left behind.
pub fn within<T: Send + 'static>(
    timeout: Duration,
    call: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    CallQueue::start().call(timeout, call)
}

/// Makes `call` for each of `inputs`, in threads. Those that are stuck give `None`, and together
/// they cost one `timeout`.
pub fn each_within<I, O>(
    timeout: Duration,
    inputs: Vec<I>,
    call: impl Fn(I) -> O + Send + Sync + 'static,
) -> Vec<Option<O>>
where
    I: Send + 'static,
    O: Send + 'static,
{
    let call = Arc::new(call);
    let (sender, receiver) = channel();
    let mut answers = Vec::new();
    let mut tasks: Vec<Task> = Vec::new();
    for (index, input) in inputs.into_iter().enumerate() {
        let call = Arc::clone(&call);
        let sender = sender.clone();
        tasks.push(Box::new(move || drop(sender.send((index, call(input))))));
        answers.push(None);
    }
    drop(sender);
    begin_all(tasks);
    while let Ok((index, answer)) = receiver.recv_timeout(timeout) {
        answers[index] = Some(answer);
    }
    answers
}

/// Returns once every task has begun, on as few threads as keep them moving.
fn begin_all(tasks: Vec<Task>) {
    let mut waiting = tasks.len();
    let queue = Arc::new(Mutex::new(tasks.into_iter()));
    let (all_taken, finished) = channel();
    let mut threads = 0;
    while waiting > 0 {
        // Each round doubles the number of threads.
        for _ in 0..threads.clamp(1, waiting) {
            let queue = Arc::clone(&queue);
            let all_taken = all_taken.clone();
            if start(Box::new(move || work_through(&queue, &all_taken))).is_ok() {
                threads += 1;
            } else if threads > 0 {
                // The threads that there are may yet get to the rest.
                return;
            }
        }
        if threads == 0 {
            // At the limit on processes, a risk of waiting is better than no answer.
            return work_through(&queue, &all_taken);
        }
        while finished.recv_timeout(SLOW_CALL).is_err() {
            let still_waiting = lock(&queue).len();
            if still_waiting == waiting {
                // Every thread is stuck.
                break;
            }
            waiting = still_waiting;
        }
        waiting = lock(&queue).len();
    }
}

fn work_through(queue: &Mutex<std::vec::IntoIter<Task>>, all_taken: &Sender<()>) {
    loop {
        let mut tasks = lock(queue);
        let Some(task) = tasks.next() else { return };
        if tasks.len() == 0 {
            let _ = all_taken.send(());
        }
        drop(tasks);
        task();
    }
}

/// One thread that makes calls in order. While it is stuck, no later call is waited for.
pub struct CallQueue {
    /// `None` at the limit on processes, where calls are made directly.
    tasks: Option<Sender<Task>>,
    unfinished: Arc<AtomicUsize>,
    busy_since: Cell<Instant>,
}

impl CallQueue {
    pub fn start() -> Self {
        let (tasks, receiver) = channel::<Task>();
        let started = start(Box::new(move || receiver.into_iter().for_each(|task| task())));
        Self {
            tasks: if started.is_ok() { Some(tasks) } else { None },
            unfinished: Arc::default(),
            busy_since: Cell::new(Instant::now()),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.unfinished.load(Ordering::Acquire) == 0
    }

    /// Gives `None` once the thread has been busy for `timeout`. The call is still made in its turn.
    pub fn call<T: Send + 'static>(
        &self,
        timeout: Duration,
        call: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let Some(tasks) = &self.tasks else { return Some(call()) };
        if self.is_idle() {
            self.busy_since.set(Instant::now());
        }
        let (sender, receiver) = channel();
        let unfinished = Arc::clone(&self.unfinished);
        unfinished.fetch_add(1, Ordering::AcqRel);
        let task = move || {
            let answer = call();
            unfinished.fetch_sub(1, Ordering::AcqRel);
            let _ = sender.send(answer);
        };
        tasks.send(Box::new(task)).ok()?;
        receiver.recv_timeout(timeout.saturating_sub(self.busy_since.get().elapsed())).ok()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    const NEVER: Duration = Duration::from_secs(3600);

    #[test]
    fn stuck_calls_wait_together_and_hold_up_no_other() {
        // Each of the first 40 returns only once all of them have begun.
        let barrier = Barrier::new(40);
        let answers = each_within(NEVER, (0..100).collect(), move |number| {
            if number < 40 {
                barrier.wait();
            }
            number
        });
        assert_eq!(answers, (0..100).map(Some).collect::<Vec<_>>());
    }

    #[test]
    fn a_call_behind_a_stuck_one_is_made_once_that_returns() {
        let queue = CallQueue::start();
        let (release, stuck) = channel();
        let (sender, made) = channel();
        assert_eq!(queue.call(Duration::ZERO, move || stuck.recv()), None);
        assert_eq!(queue.call(Duration::ZERO, move || sender.send(())), None);
        assert!(!queue.is_idle());
        release.send(()).unwrap();
        made.recv().unwrap();
        assert_eq!(queue.call(NEVER, || 7), Some(7));
    }
}
