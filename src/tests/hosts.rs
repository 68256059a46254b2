//! Host lists, hostfiles and finding a host by its name.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use serde_json::Value;

use crate::base::text;
use crate::job::address::find_by_name;
use crate::job::{Layout, hostfile, hostlist};

#[test]
fn host_lists_agree_with_slurm() {
    let guessed_at_by_slurm = ["node1-3]", "node[1-]", "node[[1-2]]", "node[1, 2]"];
    let cases: Vec<Value> =
        serde_json::from_str(include_str!("../../tests/cases/hostlists.json")).unwrap();
    assert_eq!(cases.len(), 68);
    for case in cases {
        let list = case["expr"].as_str().unwrap();
        let expected: Option<Vec<String>> = serde_json::from_value(case["hosts"].clone()).unwrap();
        assert_eq!(
            hostlist::expand(list).ok(),
            expected.filter(|_| !guessed_at_by_slurm.contains(&list)),
            "{list}"
        );
    }
}

#[test]
fn hostfiles_that_look_like_something_else_are_refused() {
    for text in [
        "10.0.0.1 a",
        "1 a",
        "a slots 2",
        "host,slots",
        "a slots=x",
        "a:x",
        "-oProxyCommand=x",
        "a$(b)",
        "a[1-",
    ] {
        assert!(hostfile::parse(text).is_err(), "{text}");
    }
}

#[test]
fn a_second_column_is_refused() {
    for text in [
        "n1 10.0.0.1",
        "n1 ib0",
        "n1 n1.example.org",
        "n1 ib0\nn2 ib0",
        "n1\nn2 rack7",
        "n1\tn1-ib\nn2\tn2-ib",
        "n1,10.0.0.1\nn2,10.0.0.2",
        "n1 slots=2 ib0\nn2 slots=2 ib0",
        "n1 10.0.0.1 slots=2\nn2 10.0.0.2 slots=2",
        "10.0.0.1 192.168.0.1\n10.0.0.2 192.168.0.2",
    ] {
        assert!(hostfile::parse(text).is_err_and(|problem| problem.contains("describe")), "{text}");
    }
}

#[test]
fn a_line_may_list_several_hosts() {
    for (text, count) in [
        ("# all\nalpha beta\n\n", 2),
        ("ib0 ib1", 2),
        ("a,10.0.0.2", 2),
        ("alpha,beta\ngamma", 3),
        ("n1 n2\nn3 n[4-5]", 5),
        ("10.0.0.1 10.0.0.2\n10.0.0.3", 3),
        ("alpha 4 beta 4\ngamma 4", 3),
        ("// Open MPI's comment\nalpha // another\nbeta", 2),
    ] {
        assert_eq!(hostfile::parse(text).map(|list| list.hosts.len()), Ok(count), "{text}");
    }
}

#[test]
fn what_follows_a_count_is_no_host() {
    for text in [
        "a:2 binding=user:0,1",
        "a 2 all.q UNDEFINED",
        "a 2 all.q@a 0,1",
        "; note\nb slots=0\na:2:ifhn=eth0",
    ] {
        let list = hostfile::parse(text).unwrap();
        assert_eq!((list.hosts, list.slots), (vec!["a".to_owned()], Some(vec![2])), "{text}");
    }
}

#[test]
fn the_closest_name_wins_and_a_tie_is_no_match() {
    let hosts = ["n1.a.org", "n1.b.org", "N2", "10.0.0.1", "10.0.0.2"].map(String::from);
    let expected = [
        ("n1.b.org.", Some(1)),
        ("n1.b", Some(1)),
        ("n1", None),
        ("n2.c.org", Some(2)),
        ("10.0.0.2", Some(4)),
        ("10", None),
    ];
    for (name, place) in expected {
        assert_eq!(find_by_name(&hosts, name), place, "{name}");
    }
}

const DIALECTS: [fn(&str, usize) -> String; 9] = [
    |host, slots| format!("{host} slots={slots}"),
    |host, slots| format!("{host}\tslots = {slots} max_slots=99"),
    |host, slots| format!("user@{host} SLOTS={slots}"),
    |host, slots| format!("{host}:{slots}"),
    |host, slots| format!("{host} : {slots}"),
    |host, slots| format!("{host}:{slots}:ifhn=eth0"),
    |host, slots| format!("{host} {slots} all.q@{host} UNDEFINED"),
    |host, slots| format!("{host}*{slots}"),
    |host, slots| format!("{host}\n").repeat(slots),
];

proptest! {
    #![proptest_config(super::config())]

    #[test]
    fn a_range_keeps_its_order_and_padding(name in "[a-z][a-z0-9-]{0,8}", first in 0..2000u32, more in 0..30u32, width in 1..6usize, domain in "(\\.[a-z]{1,4}){0,2}") {
        let width = width.max(first.to_string().len());
        let list = format!("{name}[{first:0width$}-{}]{domain}", first + more);
        let expected: Vec<_> = (first..=first + more).map(|number| format!("{name}{number:0width$}{domain}")).collect();
        prop_assert_eq!(hostlist::expand(&list), Ok(expected));
    }

    #[test]
    fn a_hostfile_means_the_same_in_every_dialect_however_it_was_saved(
        hosts in btree_map("n[a-z0-9]{1,6}(\\.org)?", 2..9usize, 1..6),
        dialect in 0..DIALECTS.len(),
        line_end in prop::sample::select(vec!["\n", "\r\n", "\r", "  \n\n", " # note\r\n"]),
        encoding in 0..4,
    ) {
        let lines: String = hosts.iter().map(|(host, slots)| format!("  {}\n", DIALECTS[dialect](host, *slots))).collect();
        let saved = format!("{}{}", if encoding > 0 { "\u{feff}" } else { "" }, lines.replace('\n', line_end));
        let bytes: Vec<u8> = match encoding {
            2 => saved.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            3 => saved.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            _ => saved.into_bytes(),
        };
        let list = hostfile::parse(&text::decode(&bytes, "hosts").unwrap()).unwrap();
        prop_assert_eq!(list.slots, Some(hosts.values().copied().collect()));
        prop_assert_eq!(list.hosts, hosts.into_keys().collect::<Vec<_>>());
    }

    #[test]
    fn counts_survive_being_written(counts in vec(0..4usize, 1..20)) {
        prop_assert_eq!(Layout::parse_counts(&Layout::format_counts(&counts)), Some(counts));
    }
}
