//! Setting a torn checkpoint aside, and counting whole ones, on real files.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::time::{Duration, Instant};

use proptest::prelude::*;

use super::disk::{Disk, set_time};
use crate::runtime::saves::{Checkpoints, SaveAnswer, SaveProbe, SaveRequest, SaveSettings};
use crate::sys::wait;
use crate::training::saves::{CheckpointSurvey, SaveSample, TornRuling};

const MARKER: &str = "state.json";
const GLOB: &str = "checkpoint-*";

impl Disk {
    fn node(&self, glob: &str) -> Node {
        Node::new(Checkpoints::new(&self.path(glob), Some(MARKER.to_owned())))
    }
}

struct Node(SaveProbe);

impl Node {
    fn new(checkpoints: Checkpoints) -> Self {
        let settings = SaveSettings { checkpoints: Some(checkpoints), ..SaveSettings::default() };
        Self(SaveProbe::start(settings).unwrap())
    }

    fn answer(&mut self) -> SaveAnswer {
        let deadline = Instant::now() + Duration::from_secs(60);
        assert!(wait::until(Some(deadline), &mut [wait::readable(self.0.fd())]));
        self.0.take().pop().unwrap()
    }

    fn look(&mut self) -> SaveSample {
        self.0.request(SaveRequest::LookClosely);
        let SaveAnswer::LookedClosely(sample) = self.answer() else { panic!("another answer") };
        sample
    }

    fn survey(&mut self) -> CheckpointSurvey {
        self.0.request(SaveRequest::Survey);
        self.surveyed()
    }

    fn surveyed(&mut self) -> CheckpointSurvey {
        let SaveAnswer::Surveyed(survey) = self.answer() else { panic!("another answer") };
        survey
    }

    fn set_aside(&mut self, ruling: &TornRuling) -> Option<String> {
        self.0.request(SaveRequest::SetAside(ruling.clone()));
        self.moved()
    }

    fn moved(&mut self) -> Option<String> {
        let SaveAnswer::SetAside(message) = self.answer() else { panic!("another answer") };
        message
    }
}

/// What a job's nodes do before an attempt, all at once. Returns what they would log.
fn before_an_attempt(mut nodes: Vec<Node>) -> Vec<String> {
    let surveys: Vec<_> = nodes.iter_mut().map(Node::survey).collect();
    let ruling = TornRuling::of(&surveys, MARKER);
    for node in &mut nodes {
        node.0.request(SaveRequest::SetAside(ruling.clone()));
    }
    nodes.iter_mut().filter_map(Node::moved).chain(ruling.warning).collect()
}

#[test]
fn only_the_newest_entry_is_moved_and_only_if_all_before_it_are_whole() {
    let cases: [(&[&str], Option<&str>, bool); 9] = [
        (&[], None, false),
        (&["checkpoint-9/state.json", "checkpoint-10/state.json"], None, false),
        (&["checkpoint-9/state.json", "checkpoint-10/w"], Some("checkpoint-10"), false),
        (&["checkpoint-9/w", "checkpoint-10/state.json"], None, false),
        (&["checkpoint-9/w"], Some("checkpoint-9"), false),
        (&["checkpoint-9/state.json", "checkpoint-10.tar"], None, false),
        (&["checkpoint-1/state.json", "checkpoint-2/w", "checkpoint-3/w"], None, true),
        (&["checkpoint-9/trainer_state.json"], None, true),
        (&["checkpoint-9/State.jsn"], None, true),
    ];
    for (files, torn, is_marker_wrong) in cases {
        let disk = Disk::with(files);
        let before = disk.names();
        let said = before_an_attempt(vec![disk.node(GLOB)]).join("\n");
        let after = disk.names();
        let moved = before.iter().find(|name| !after.contains(name));
        assert_eq!(moved.map(String::as_str), torn, "{files:?}");
        assert_eq!(after.len(), before.len(), "{files:?}");
        assert_eq!(said.contains("moved it to"), torn.is_some(), "{said}");
        assert_eq!(said.contains("seems wrong"), is_marker_wrong, "{said}");
    }
}

#[test]
fn names_of_different_shapes_are_ordered_by_time() {
    let disk = Disk::with(&["checkpoint-z9/state.json", "checkpoint-a1/w"]);
    set_time(&disk.path("checkpoint-a1"), 2_000_000);
    before_an_attempt(vec![disk.node(GLOB)]);
    assert!(!disk.path("checkpoint-a1").exists());
}

#[test]
fn a_json_marker_that_stops_short_counts_only_if_the_one_before_is_complete() {
    for (older, newer, is_torn) in [("{}\n", "", true), ("{}", "{\"a\": 1", true), ("", "", false)]
    {
        let disk = Disk::with(&[]);
        disk.write("checkpoint-1/state.json", older);
        disk.write("checkpoint-2/state.json", newer);
        before_an_attempt(vec![disk.node(GLOB)]);
        assert_eq!(disk.path("checkpoint-2").exists(), !is_torn, "{older:?} {newer:?}");
    }
}

#[test]
fn a_link_is_moved_in_place_of_its_target_and_an_alias_is_no_entry() {
    let disk = Disk::with(&["checkpoint-1/state.json", "scratch/two/w"]);
    symlink("scratch/two", disk.path("checkpoint-2")).unwrap();
    symlink("checkpoint-1", disk.path("checkpoint-latest")).unwrap();
    symlink("nowhere", disk.path("checkpoint-3")).unwrap();
    before_an_attempt(vec![disk.node(GLOB)]);
    let names = disk.names();
    assert_eq!(names[..4], ["checkpoint-1", "checkpoint-3", "checkpoint-latest", "scratch"]);
    assert!(disk.path(&names[4]).is_symlink() && disk.path(&names[4]).join("w").exists());
    assert!(disk.path("scratch/two/w").exists());
}

#[test]
fn a_name_that_is_not_utf8_is_passed_over() {
    let disk = Disk::with(&["checkpoint-1/state.json", "checkpoint-2/w"]);
    fs::create_dir(disk.root().join(OsStr::from_bytes(b"checkpoint-\xff"))).unwrap();
    assert_eq!(before_an_attempt(vec![disk.node(GLOB)]).len(), 1);
}

#[test]
fn of_many_nodes_on_one_disk_exactly_one_moves_the_entry() {
    for _ in 0..20 {
        let disk = Disk::with(&["checkpoint-1/state.json", "checkpoint-2/w"]);
        let said = before_an_attempt((0..8).map(|_| disk.node(GLOB)).collect());
        assert!(said.len() == 1 && said[0].contains("moved it to"), "{said:?}");
        assert_eq!(disk.names().len(), 2);
    }
}

#[test]
fn a_late_node_leaves_the_next_attempts_save_of_the_same_name_alone() {
    let disk = Disk::with(&["checkpoint-1/state.json", "checkpoint-2/w"]);
    let mut late = disk.node(GLOB);
    let ruling = TornRuling::of(&[late.survey()], MARKER);
    before_an_attempt(vec![disk.node(GLOB)]);
    fs::create_dir(disk.path("checkpoint-2")).unwrap();
    fs::write(disk.path("checkpoint-2/w"), "{}").unwrap();
    assert!(late.set_aside(&ruling).unwrap().contains("still writes"));
    assert!(disk.path("checkpoint-2/w").exists());
}

#[test]
fn a_save_that_finishes_late_stays() {
    let disk = Disk::with(&["checkpoint-1/state.json", "checkpoint-2/w"]);
    let mut node = disk.node(GLOB);
    let ruling = TornRuling::of(&[node.survey()], MARKER);
    assert_eq!(ruling.torn, ["checkpoint-2"]);
    disk.write("checkpoint-2/state.json", "{}");
    assert_eq!(node.set_aside(&ruling), None);

    // The survey waits for one that was written just now.
    fs::create_dir(disk.path("checkpoint-3")).unwrap();
    node.0.request(SaveRequest::Survey);
    let soon = Instant::now() + Duration::from_millis(200);
    assert!(!wait::until(Some(soon), &mut [wait::readable(node.0.fd())]));
    disk.write("checkpoint-3/state.json", "{}");
    assert_eq!(TornRuling::of(&[node.surveyed()], MARKER), TornRuling::default());
}

#[test]
fn on_local_disks_the_node_with_the_markers_speaks_for_the_others_shards() {
    let cases: [(&[&str], &[&str], &[&str]); 4] = [
        (&["checkpoint-1/state.json"], &["checkpoint-1/w"], &["checkpoint-1"]),
        (&["checkpoint-1/w"], &["checkpoint-1/w"], &[]),
        (
            &["checkpoint-1/state.json", "checkpoint-2/w"],
            &["checkpoint-1/w", "checkpoint-2/w"],
            &["checkpoint-1"],
        ),
        (&["checkpoint-1/state.json"], &["checkpoint-1/w", "checkpoint-2/w"], &["checkpoint-1"]),
    ];
    for (first, second, kept) in cases {
        let disks = [Disk::with(first), Disk::with(second)];
        let said = before_an_attempt(disks.iter().map(|disk| disk.node(GLOB)).collect());
        for disk in disks {
            let mut names = disk.names();
            names.retain(|name| name.starts_with("checkpoint"));
            assert_eq!(names, kept, "{first:?} {second:?}");
        }
        assert!(said.iter().all(|line| line.contains("moved it to")), "{said:?}");
    }
}

#[test]
fn nodes_that_are_left_with_different_checkpoints_are_warned() {
    let whole = Disk::with(&["checkpoint-1/state.json", "checkpoint-2/state.json"]);
    let torn = Disk::with(&["checkpoint-1/state.json", "checkpoint-2/w"]);
    let said = before_an_attempt(vec![whole.node(GLOB), torn.node(GLOB)]);
    assert!(said[1].contains("on some nodes only"), "{said:?}");
    assert!(whole.path("checkpoint-2").exists() && !torn.path("checkpoint-2").exists());
}

#[test]
fn an_entry_that_cannot_be_renamed_is_a_warning() {
    // Not even root can rename this directory.
    let mut node = Node::new(Checkpoints::new(Path::new("/proc/sys/v*m"), Some(MARKER.to_owned())));
    let ruling = TornRuling::of(&[node.survey()], MARKER);
    let said = node.set_aside(&ruling).unwrap();
    assert!(said.contains("cannot be set aside"), "{said}");
}

#[test]
fn whole_checkpoints_are_counted_once_each() {
    let disk = Disk::with(&["checkpoint-1/state.json"]);
    let mut node = disk.node(GLOB);
    let mut newest_and_count = || {
        let sample = node.look();
        let name = sample.newest_whole.unwrap().rsplit('/').next().unwrap().to_owned();
        (name, sample.new_whole_count)
    };
    assert_eq!(newest_and_count(), ("checkpoint-1".to_owned(), 0));
    disk.write("checkpoint-2/w", "");
    assert_eq!(newest_and_count(), ("checkpoint-1".to_owned(), 0));
    disk.write("checkpoint-2/state.json", "{}");
    symlink("checkpoint-1", disk.path("checkpoint-best")).unwrap();
    assert_eq!(newest_and_count(), ("checkpoint-2".to_owned(), 1));
    fs::remove_dir_all(disk.path("checkpoint-1")).unwrap();
    assert_eq!(newest_and_count(), ("checkpoint-2".to_owned(), 1));
    set_time(&disk.path("checkpoint-2/state.json"), 2_000_000);
    assert_eq!(newest_and_count(), ("checkpoint-2".to_owned(), 2));
}

#[test]
fn a_file_servers_slow_clock_does_not_age_a_new_checkpoint() {
    let disk = Disk::with(&["checkpoint-1/w"]);
    let began = Instant::now();
    let mut node = disk.node(GLOB);
    node.look();
    disk.write("checkpoint-1/state.json", "{}");
    set_time(&disk.path("checkpoint-1/state.json"), 2_000_000);
    let age = node.look().newest_whole_age;
    assert!(Duration::ZERO < age && age <= began.elapsed(), "{age:?}");
}

#[test]
fn without_a_marker_each_version_of_a_file_is_a_checkpoint_and_nothing_moves() {
    let disk = Disk::with(&["last.ckpt"]);
    let mut node = Node::new(Checkpoints::new(&disk.path("*.ckpt"), None));
    assert_eq!(node.look().new_whole_count, 0);
    set_time(&disk.path("last.ckpt"), 2_000_000);
    assert_eq!(node.look().new_whole_count, 1);
    assert_eq!(node.survey(), CheckpointSurvey::default());
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..super::config() })]

    #[test]
    fn under_any_name_a_torn_entry_is_kept_where_no_search_finds_it(
        directory in r"[a-z \[\]*?!'é-]{1,8}",
        prefix in r"(checkpoint-|hpc_ckpt_|[a-z \[\]*?é-]{0,200})",
        suffix in r"(|\.ckpt)",
    ) {
        let whole = format!("{prefix}9{suffix}");
        prop_assume!(whole.len() < 250);
        let disk = Disk::with(&[]);
        disk.write(&format!("{directory}/{whole}/{MARKER}"), "{}");
        disk.write(&format!("{directory}/{prefix}10{suffix}/w"), "half");
        let narrow = format!("{}*", glob::Pattern::escape(&prefix));
        let glob = format!("{directory}/{narrow}");

        prop_assert_eq!(before_an_attempt(vec![disk.node(&glob)]).len(), 1);
        prop_assert_eq!(before_an_attempt(vec![disk.node(&glob)]).len(), 0);
        let entries = fs::read_dir(disk.path(&directory)).unwrap().map(|it| it.unwrap().path());
        let others: Vec<_> = entries.filter(|path| !path.ends_with(&whole)).collect();
        prop_assert_eq!(others.len(), 1);
        prop_assert_eq!(fs::read_to_string(others[0].join("w")).unwrap(), "half");
        let name = others[0].file_name().unwrap().to_str().unwrap();
        for searched in ["checkpoint-", "ckpt_", ".ckpt"] {
            prop_assert!(!name.contains(searched), "{}", name);
        }
    }
}
