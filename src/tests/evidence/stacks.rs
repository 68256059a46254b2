//! Grouping the stacks of many ranks.

use std::rc::Rc;

use crate::base::process::Pid;
use crate::link::wire::MESSAGE_BYTES;
use crate::report::hang;
use crate::training::sample::RankSample;
use crate::training::stack::{Frame, Stack};
use crate::training::stack_groups::StackGroups;

fn sample(rank: usize, function: &str, line: u32, depth: usize) -> RankSample {
    let frame = Frame { path: "/app/train.py".to_owned(), line, function: function.to_owned() };
    RankSample {
        rank: Some(rank),
        is_observed: true,
        waits_in_collective: function.starts_with("reduce"),
        stack: Rc::new(Stack(vec![frame; depth])),
        ..RankSample::unobserved(0, Pid::from_raw(1))
    }
}

/// Eight ranks a node, and the nodes answer last to first.
fn of_job(nodes: usize, sample: impl Fn(usize) -> RankSample) -> StackGroups {
    let mut job = StackGroups::default();
    for node in (0..nodes).rev() {
        let samples: Vec<_> = (node * 8..node * 8 + 8).map(&sample).collect();
        job.merge(StackGroups::of(&samples, &|_| unreachable!()));
    }
    job
}

#[test]
fn alike_stacks_are_printed_once_and_the_rare_one_first() {
    let mut job =
        of_job(1000, |rank| sample(rank, if rank == 77 { "load" } else { "reduce" }, 5, 1));
    job.note_missing("node 1000".to_owned());
    let expected = [
        "rank 77:",
        "    train.py:5 in load",
        "ranks 0-76, 78-7999, waiting in a collective:",
        "    train.py:5 in reduce",
        "no answer from node 1000",
    ];
    assert_eq!(hang::of_stacks(&job), expected);
}

#[test]
fn stacks_that_all_differ_fit_in_a_message_and_keep_the_rank_that_does_not_wait() {
    let long = "reduce".repeat(100);
    let job = of_job(1000, |rank| {
        let function = if rank == 3 { "load" } else { &long };
        let mut sample = sample(rank, function, 1, 30);
        Rc::make_mut(&mut sample.stack).0[0].path = format!("/app/{rank}.py");
        sample
    });
    assert!(serde_json::to_vec(&job).unwrap().len() < MESSAGE_BYTES / 8);
    assert_eq!(job.ranks_left_out + job.groups.len(), 8000);
    assert!(hang::of_stacks(&job).contains(&"rank 3:".to_owned()));
}

#[test]
fn a_hangs_place_is_the_stuck_function_whichever_rank_and_line() {
    let place = |stuck, function: &'static str, line| {
        let of_rank = |rank| sample(rank, if rank == stuck { function } else { "reduce" }, line, 1);
        of_job(1, of_rank).place()
    };
    assert_eq!(place(1, "poll", 5), place(2, "poll", 6));
    assert_ne!(place(1, "poll", 5), place(1, "load", 5));
    assert_eq!(StackGroups::default().place(), 0);
}
