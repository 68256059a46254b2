//! The account of a job's time, and the events file from which it is read again.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;

use crate::base::node::Node;
use crate::report::Report;
use crate::report::events::history::{History, HistoryReader};
use crate::report::events::{Moment, Source, Timeline};
use crate::report::goodput::{Goodput, Millis, Part};
use crate::report::metrics;
use crate::report::status::{Clock, Status, StepRate};
use crate::supervisor::Milestone;
use crate::supervisor::verdict::{Allowance, Cause, Next, Verdict};

const SOME_DAY: Duration = Duration::from_secs(1_800_000_000);

/// One trainit, with its clock and the lines that it has written.
struct Allocation {
    timeline: Timeline,
    now: Moment,
    attempt: u32,
    lines: Vec<String>,
}

impl Allocation {
    /// `began` counts from the first allocation's start.
    fn new(began: u64, node_rank: usize) -> Self {
        let allocation = format!("{began}-{node_rank}");
        let source = Source { allocation, node_rank: Some(node_rank), ..Source::default() };
        Self {
            timeline: Timeline::new(source, None, false),
            now: Moment { elapsed: Duration::ZERO, since_1970: SOME_DAY + seconds(began) },
            attempt: 0,
            lines: Vec::new(),
        }
    }

    fn after(&mut self, time: Duration, milestone: Milestone) -> &mut Self {
        self.now.elapsed += time;
        self.now.since_1970 += time;
        let event = self.timeline.record(self.now, &milestone);
        self.lines.extend(event.map(|event| event.to_line()));
        self
    }

    /// Waits for 1 s, and takes 10 s to the first step.
    fn start(&mut self) -> &mut Self {
        let start = Milestone::Start { attempt: self.attempt };
        self.attempt += 1;
        self.after(seconds(1), start).after(seconds(10), Milestone::FirstStep { ago: seconds(0) })
    }

    fn save_after(&mut self, time: u64, took: u64) -> &mut Self {
        self.after(
            seconds(time),
            Milestone::Save { ago: seconds(0), took: seconds(took), path: None },
        )
    }

    /// The stop takes 2 s.
    fn end_after(&mut self, time: u64, still_for: u64, ended: Milestone) -> &mut Self {
        self.after(seconds(time), Milestone::Stopping { still_for: seconds(still_for) });
        self.after(seconds(2), ended)
    }

    fn exit(&mut self) -> &mut Self {
        let event = self.timeline.end(self.now, &Report::default());
        self.lines.extend(event.map(|event| event.to_line()));
        self
    }

    fn goodput(&mut self) -> Option<Goodput> {
        let goodput = self.timeline.goodput(self.now.elapsed)?;
        Some(Goodput { now: None, ..goodput })
    }
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn ended(cause: Cause, next: Next) -> Milestone {
    Milestone::Ended(Verdict { attempt: 0, cause, ran_for: Duration::ZERO, next })
}

fn success() -> Milestone {
    ended(Cause::Success, Next::End(None))
}

fn failure() -> Milestone {
    ended(Cause::Lost { node: Node::default(), status: None }, Next::End(None))
}

fn restart() -> Milestone {
    let next =
        Next::Restart { allowance: Allowance::Counted { spent: 1, of: 1 }, after: Duration::ZERO };
    ended(Cause::Lost { node: Node::default(), status: None }, next)
}

/// In seconds: training, lost, stalled, starting, stopping and waiting.
fn parts(goodput: &Goodput) -> [u64; 6] {
    Part::ALL.map(|part| goodput.seconds[part].0 / 1000)
}

fn read(lines: &[String]) -> History {
    let mut reader = HistoryReader::default();
    lines.iter().for_each(|line| reader.read_line(line.as_bytes()));
    reader.finish().unwrap()
}

#[test]
fn training_between_a_save_and_the_look_that_saw_it_is_not_saved() {
    let mut job = Allocation::new(0, 0);
    let save = Milestone::Save { ago: seconds(1), took: seconds(5), path: None };
    job.start().after(seconds(100), save).end_after(20, 0, failure());
    assert_eq!(parts(&job.goodput().unwrap())[..2], [94, 26]);
}

#[test]
fn a_hang_costs_the_unsaved_training_the_stall_the_stop_and_the_new_start() {
    let mut job = Allocation::new(0, 0);
    job.start().save_after(100, 5);
    job.after(seconds(50), Milestone::Stall { still_for: seconds(30), limit: seconds(60) });
    job.end_after(30, 60, restart()).start().end_after(200, 0, success());
    let goodput = job.goodput().unwrap();
    assert_eq!(parts(&goodput), [295, 25, 60, 20, 4, 2]);
    assert_eq!(
        goodput.lines(),
        [
            "goodput 72.7% of 6m46s  [####################################xxx!!!!!!!!>><]",
            "  # training 4m55s, x lost 25s, ! stalled 1m00s, > starting 20s, < stopping 4s, \
             . waiting 2s",
            "  restart 1 cost 1m38s (lost 25s, stalled 1m00s, starting 10s, stopping 2s, waiting 1s): \
             node was lost: its trainit was killed, or can't be reached",
        ]
    );
}

#[test]
fn a_stall_that_ends_is_no_part_of_a_later_restarts_cost() {
    let mut job = Allocation::new(0, 0);
    job.start().after(seconds(50), Milestone::Stall { still_for: seconds(30), limit: seconds(60) });
    job.after(seconds(10), Milestone::StallOver).save_after(5, 0);
    job.end_after(0, 0, restart()).start();
    let goodput = job.goodput().unwrap();
    assert_eq!(parts(&goodput), [25, 0, 40, 20, 2, 2]);
    assert_eq!(goodput.restarts[0].cost_seconds, Millis(13_000));
}

#[test]
fn a_save_during_the_stop_keeps_all_the_training() {
    let mut job = Allocation::new(0, 0);
    job.start().after(seconds(100), Milestone::Stopping { still_for: Duration::ZERO });
    job.save_after(20, 19).after(seconds(1), restart());
    assert_eq!(parts(&job.goodput().unwrap()), [100, 0, 0, 10, 21, 1]);
}

#[test]
fn without_a_save_the_figure_is_an_upper_bound_and_without_a_step_there_is_none() {
    let mut job = Allocation::new(0, 0);
    job.after(seconds(1), Milestone::Start { attempt: 0 }).end_after(5, 0, restart());
    assert_eq!(job.goodput(), None);

    job.start().end_after(100, 0, restart()).start();
    let goodput = job.goodput().unwrap();
    assert_eq!(parts(&goodput)[..2], [100, 0]);
    assert!(goodput.is_upper_bound && goodput.lines()[0].starts_with("goodput at most "));

    let goodput = job.save_after(7, 0).goodput().unwrap();
    assert_eq!(parts(&goodput)[..2], [7, 100]);
    assert!(!goodput.is_upper_bound);
}

#[test]
fn the_events_add_up_over_allocations_with_the_queue_between_them() {
    let mut lines = Vec::new();
    let mut first = Allocation::new(0, 0);
    lines.append(&mut first.start().save_after(100, 0).end_after(7, 0, failure()).exit().lines);
    // Its node dies some time after its save.
    lines.append(&mut Allocation::new(1000, 0).start().save_after(50, 0).lines);
    lines.push(r#"{"schema":1,"event":"sa"#.to_owned());
    lines.append(&mut Allocation::new(2000, 0).start().end_after(30, 0, success()).exit().lines);
    let history = read(&lines);
    let goodput = history.goodput.as_ref().unwrap();
    assert_eq!(parts(goodput), [180, 7, 0, 30, 4, 1822]);
    assert_eq!((goodput.wall_seconds, goodput.restarts.len()), (Millis(2_043_000), 2));
    let page = history.to_text();
    assert!(page.starts_with("3 allocations\n"), "{page}");
    assert!(page.contains("counts as waiting: 1\n") && page.contains("no events: 1\n"), "{page}");

    // A job that is run again after its success has not been waiting meanwhile.
    lines.append(&mut Allocation::new(9000, 0).start().end_after(5, 0, success()).exit().lines);
    assert_eq!(read(&lines).goodput.unwrap().wall_seconds, Millis(2_061_000));
}

#[test]
fn nodes_that_share_the_file_without_a_link_count_once() {
    let mut lines = Vec::new();
    for (began, node_rank) in [(0, 1), (1, 0), (2, 0)] {
        let mut node = Allocation::new(began, node_rank);
        lines.append(&mut node.start().end_after(87, 0, success()).exit().lines);
    }
    assert_eq!(read(&lines).goodput.unwrap().wall_seconds, Millis(100_000));
}

#[test]
fn the_rate_follows_the_last_minute_and_slow_steps_have_one_too() {
    let mut rate = StepRate::default();
    (0..100).for_each(|time| rate.note(seconds(time), 10 * time));
    (100..200).for_each(|time| rate.note(seconds(time), 800 + 2 * time));
    assert_eq!(rate.per_second(), Some(2.0));
    rate.note(seconds(1000), 1);
    assert_eq!(rate.per_second(), None);
    rate.note(seconds(1500), 2);
    assert_eq!(rate.per_second(), Some(0.002));
}

#[test]
fn a_job_whose_steps_have_ceased_shows_no_rate() {
    for (rate, age, shown) in [(10.0, 2.0, 10.0), (10.0, 9.0, 0.0), (0.01, 300.0, 0.01)] {
        let mut status = Status::starting("host");
        status.steps_per_second = Some(rate);
        status.seconds_since_progress = Some(0.0);
        let made = status.as_of.unwrap();
        status.bring_up_to(Clock { uptime: made.uptime + age, ..made });
        assert_eq!(status.steps_per_second, Some(shown));
    }
}

#[test]
fn a_page_for_a_thousand_nodes_has_a_bounded_number_of_series() {
    let node = |node: usize| {
        let worker =
            |place| serde_json::json!({"rank": 8 * node + place, "state": "running", "steps": 5});
        let workers: Vec<_> = (0..8).map(worker).collect();
        serde_json::json!({"role": "worker", "host": "", "state": "running", "workers": workers})
    };
    let nodes: Vec<_> = (0..1000).map(node).collect();
    let status: Status = serde_json::from_value(serde_json::json!({"nodes": nodes})).unwrap();
    let page = metrics::render(&status);
    assert!(page.contains("trainit_steps_total{rank=\"511\"} 5\n"));
    assert!(page.lines().filter(|line| !line.starts_with('#')).count() < 560);
}

#[test]
fn training_counts_from_the_first_step_and_not_from_when_it_was_seen() {
    let mut job = Allocation::new(0, 0);
    job.after(seconds(1), Milestone::Start { attempt: 0 });
    job.after(seconds(10), Milestone::FirstStep { ago: seconds(3) });
    let times = job.end_after(20, 0, success()).goodput().unwrap().seconds;
    assert_eq!([times[Part::Starting], times[Part::Training]].map(|it| it.0), [7000, 23_000]);
}

fn time() -> impl Strategy<Value = Duration> {
    prop_oneof![Just(0), 0..5_000_000u64, 0..5_000_000_000u64].prop_map(Duration::from_micros)
}

/// What may happen between an attempt's start and its end, in any order and at any time.
fn incident() -> impl Strategy<Value = Milestone> {
    prop_oneof![
        time().prop_map(|ago| Milestone::FirstStep { ago }),
        Just(Milestone::StallOver),
        (time(), time()).prop_map(|(ago, took)| Milestone::Save { ago, took, path: None }),
        time().prop_map(|still_for| Milestone::Stall { still_for, limit: still_for }),
        time().prop_map(|still_for| Milestone::Stopping { still_for }),
    ]
}

fn any_job() -> impl Strategy<Value = Vec<(Duration, Milestone)>> {
    let attempts = vec((time(), vec((time(), incident()), 0..6), time()), 1..30);
    (attempts, prop_oneof![Just(success()), Just(failure()), Just(restart())]).prop_map(
        |(attempts, last)| {
            let mut milestones = Vec::new();
            for (attempt, (wait, incidents, rest)) in (0..).zip(attempts) {
                milestones.push((wait, Milestone::Start { attempt }));
                milestones.extend(incidents);
                milestones.push((rest, restart()));
            }
            milestones.last_mut().unwrap().1 = last;
            milestones
        },
    )
}

proptest! {
    #![proptest_config(super::config())]

    #[test]
    fn the_parts_add_up_to_the_wall_time_at_every_moment(milestones in any_job()) {
        let mut job = Allocation::new(0, 0);
        for (time, milestone) in milestones {
            let Some(goodput) = job.after(time, milestone).goodput() else { continue };
            prop_assert_eq!(goodput.seconds.total(), Millis::from(job.now.elapsed));
            prop_assert_eq!(goodput.wall_seconds, goodput.seconds.total());
            prop_assert!((0.0..=1.0).contains(&goodput.ratio));
            let costs: u64 = goodput.restarts.iter().map(|restart| restart.cost_seconds.0).sum();
            prop_assert!(costs + goodput.seconds[Part::Training].0 <= goodput.wall_seconds.0);
        }
    }

    #[test]
    fn the_events_file_gives_the_account_that_the_job_had(milestones in any_job()) {
        let mut job = Allocation::new(0, 0);
        for (time, milestone) in milestones {
            job.after(time, milestone);
        }
        prop_assert_eq!(read(&job.exit().lines).goodput, job.goodput());
    }

    #[test]
    fn a_damaged_events_file_is_read_without_a_panic(
        milestones in any_job(),
        damage in vec((any::<prop::sample::Index>(), "[-0-9e\"{}\\x00]{0,25}"), 0..20),
    ) {
        let mut job = Allocation::new(0, 0);
        for (time, milestone) in milestones {
            job.after(time, milestone);
        }
        let mut text = job.exit().lines.concat();
        for (place, junk) in damage {
            text.insert_str(place.index(text.len()), &junk);
        }
        let mut reader = HistoryReader::default();
        text.lines().for_each(|line| reader.read_line(line.as_bytes()));
        if let Ok(history) = reader.finish() {
            prop_assert!(history.to_text().contains("allocation"));
        }
    }

    #[test]
    fn any_text_stays_inside_its_label(text in "[\"\\\\\n{}a-z,= é]{0,20}") {
        let label = metrics::label("host", &text);
        // The three escapes of the format are JSON's too.
        let value: String = serde_json::from_str(label.strip_prefix("host=").unwrap()).unwrap();
        prop_assert_eq!(value, text);
    }
}
