//! Thousands of random histories.
//!
//! A failure lists the seeds that broke each rule. This prints the trace of one:
//!
//! ```sh
//! SEED=1979 cargo test --bin trainit random::linked -- --nocapture
//! ```

use std::collections::BTreeMap;
use std::fmt::Write;

use super::generate::{self, Theme};
use super::referee::{self, Rule};
use super::{heed_fail_fast, world};

/// Each rule must have been put to the test in so many histories.
const FEWEST_HISTORIES: usize = 10;

#[derive(Default)]
struct Tally {
    /// In how many histories each rule had a case to judge.
    applied: BTreeMap<Rule, usize>,
    /// The seeds that broke each rule.
    broken: BTreeMap<Rule, Vec<u64>>,
}

fn number_in(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap())
}

fn replay(theme: Theme, seed: u64) {
    let scenario = generate::scenario(theme, seed);
    let history = world::play(&scenario);
    println!("{scenario}\n{history}");
    assert_eq!(referee::judge(&scenario, &history).violations, []);
}

/// Plays `count` histories, in which each of these rules must often have had a case to judge.
/// `make fuzz` asks for other and more histories.
fn play_many(theme: Theme, count: u64, rules: &[Rule]) {
    if let Some(seed) = number_in("SEED") {
        return replay(theme, seed);
    }
    heed_fail_fast();
    let first = number_in("PROPTEST_RNG_SEED").unwrap_or(0);
    let played = number_in("PROPTEST_CASES").unwrap_or(count);
    let mut tally = Tally::default();
    for seed in first..first + played {
        let scenario = generate::scenario(theme, seed);
        let history = std::panic::catch_unwind(|| world::play(&scenario))
            .unwrap_or_else(|_| panic!("{theme:?} panics with SEED={seed}"));
        let ruling = referee::judge(&scenario, &history);
        for rule in ruling.cases.into_keys() {
            *tally.applied.entry(rule).or_default() += 1;
        }
        for (rule, _) in ruling.violations {
            assert!(number_in("FAIL_FAST").is_none(), "{theme:?} breaks {rule:?} with SEED={seed}");
            let seeds = tally.broken.entry(rule).or_default();
            if seeds.last() != Some(&seed) {
                seeds.push(seed);
            }
        }
    }
    println!("{theme:?}: of {played} histories, each rule applied in {:#?}", tally.applied);
    let mut failures = String::new();
    for (rule, seeds) in &tally.broken {
        let some = &seeds[..seeds.len().min(8)];
        writeln!(failures, "{theme:?} breaks {rule:?} with {} seeds: {some:?}", seeds.len())
            .unwrap();
    }
    assert!(failures.is_empty(), "replay one with SEED=N:\n{failures}");
    if played >= count {
        let is_rare =
            |rule: &&Rule| tally.applied.get(rule).is_none_or(|it| *it < FEWEST_HISTORIES);
        let rare: Vec<_> = rules.iter().filter(is_rare).collect();
        assert!(rare.is_empty(), "{theme:?} hardly tests {rare:?}");
    }
}

const OF_SAVES: [Rule; 4] = [
    Rule::ASaveFinishes,
    Rule::NoAttemptStartsAfterTheLimit,
    Rule::EveryNodePauses,
    Rule::FullMemoryRestartsTheJob,
];

fn all_rules_but(exceptions: &[Rule]) -> Vec<Rule> {
    let is_left_out = |rule: &Rule| exceptions.contains(rule) || OF_SAVES.contains(rule);
    Rule::ALL.iter().copied().filter(|rule| !is_left_out(rule)).collect()
}

#[test]
fn one_node() {
    let of_the_link = [
        Rule::RunsDoNotMix,
        Rule::EachRankRunsOnce,
        Rule::NoNodeLeavesWhileAPeerSaves,
        Rule::NodesNameTheSameCause,
        Rule::ADeadJobEnds,
    ];
    play_many(Theme::OneNode, 2000, &all_rules_but(&of_the_link));
}

#[test]
fn linked() {
    play_many(Theme::Linked, 1000, &all_rules_but(&[Rule::RunsDoNotMix]));
}

#[test]
fn servers_and_evaluators() {
    let rules = [Rule::SuccessEndsWithZero, Rule::TheFirstCauseIsNamed, Rule::ADeadJobEnds];
    play_many(Theme::Roles, 250, &rules);
}

#[test]
fn assigned_ranks() {
    play_many(
        Theme::AssignedRanks,
        150,
        &[Rule::EachRankRunsOnce, Rule::NoNodeGivesUpWithoutCause],
    );
}

#[test]
fn two_jobs() {
    play_many(Theme::TwoJobs, 200, &[Rule::RunsDoNotMix, Rule::ZeroMeansThatTheWorkersRan]);
}

#[test]
fn kept_alive() {
    let of_hangs = [Rule::NoHealthyJobIsCalledHung, Rule::AHangIsNoticed];
    play_many(Theme::KeptAlive, 500, &[&OF_SAVES[..], &of_hangs].concat());
}
