//! Values that are read and written: options, signals, durations, quoting, JSON and placeholders.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;

use crate::base::json::Json;
use crate::base::signal::Signal;
use crate::base::{shell, text, words};
use crate::cli::{self, table, values};
use crate::mpi::bundle;
use crate::plan::placeholders::{Values, expand};

fn bytes() -> impl Strategy<Value = OsString> {
    vec(1..=255u8, 0..40).prop_map(OsString::from_vec)
}

fn expanded(word: &OsStr, value: &OsStr) -> OsString {
    let values = Values {
        lookup: &|_| Some(value.to_owned()),
        any_name: false,
        is_launcher: false,
        may_be_unset: &|_| false,
    };
    expand(word, &values).unwrap()
}

#[test]
fn no_option_has_two_meanings() {
    for (place, spec) in table::all().enumerate() {
        assert!(table::all().take(place).all(|earlier| earlier.long != spec.long), "{}", spec.long);
    }
    for is_dmlc in [false, true] {
        let sections = table::SECTIONS.iter().filter(|section| section.is_dmlc == is_dmlc);
        let letters: Vec<_> =
            sections.flat_map(|section| section.specs).filter_map(|spec| spec.short).collect();
        assert_eq!(letters.iter().collect::<std::collections::HashSet<_>>().len(), letters.len());
    }
}

#[test]
fn every_signal_reads_back_from_its_name_and_number() {
    for signal in (1..=31).chain(34..=64).map(Signal) {
        let name = signal.to_string();
        for spelling in [name.clone(), name[3..].to_lowercase(), format!(" {} ", signal.0)] {
            assert_eq!(Signal::parse(&spelling), Some(signal), "{spelling}");
        }
    }
    assert_eq!(["0", "65", "RTMIN-1", "RTMAX+1", "TREM", ""].map(Signal::parse), [None; 6]);
}

#[test]
fn durations_that_could_mean_two_things_are_refused() {
    assert_eq!(
        ["", "s", "-1", "1h30", "1,5s", "1 30s", "1e3", ".", "1.2.3"].map(values::duration),
        [None; 9]
    );
}

proptest! {
    #![proptest_config(super::config())]

    #[test]
    fn durations_add_up(hours in 0..99u64, minutes in 0..99u64, seconds in 0..999u64, thousandths in 0..1000u64, gap in " ?") {
        let time = Duration::from_millis(((hours * 60 + minutes) * 60 + seconds) * 1000 + thousandths);
        prop_assert_eq!(values::duration(&format!("{hours}H{gap}{minutes}m{seconds}{gap}s{thousandths}ms")), Some(time));
        prop_assert_eq!(values::duration(&format!("{}.{thousandths:03}", time.as_secs())), Some(time));
    }

    #[test]
    fn text_without_a_placeholder_stays(word in "([%{}$a-z_ ]|%\\{HOME\\}|%%\\{|TRAINIT_){0,12}") {
        prop_assert_eq!(expanded(word.as_ref(), "x".as_ref()), OsString::from(word));
    }

    #[test]
    fn a_value_goes_in_once_and_whole(before in "[^%]{0,8}", value in bytes(), after in "[^%]{0,8}") {
        let mut value = value;
        value.push("%{TRAINIT_JOB_ID}");
        let word = format!("{before}%{{TRAINIT_JOB_ID}}{after}%%{{TRAINIT_JOB_ID}}");
        let expected = [before.into(), value.clone(), after.into(), "%{TRAINIT_JOB_ID}".into()].join(OsStr::new(""));
        prop_assert_eq!(expanded(word.as_ref(), &value), expected);
    }

    #[test]
    fn the_command_passes_untouched(command in vec(bytes(), 0..6), flags in vec("-[vqws]|--label", 0..3)) {
        let command: Vec<_> = ["python".into()].into_iter().chain(command).collect();
        let arguments: Vec<_> = flags.into_iter().map(OsString::from).chain(command.clone()).collect();
        prop_assert_eq!(cli::parse(&arguments, &Default::default()).unwrap().plan.command, command);
    }

    #[test]
    fn a_command_reads_back_from_shell_words_and_from_json(words in vec("[a-z '\"$\\\\é#*\n-]{0,8}", 1..5)) {
        let words: Vec<_> = ["python".to_owned()].into_iter().chain(words).collect();
        let command: Vec<_> = words.iter().map(OsString::from).collect();
        for text in [words::for_shell(&command), serde_json::to_string(&words).unwrap()] {
            let env = [("TRAINIT_COMMAND".into(), text.into())].into();
            prop_assert_eq!(&cli::parse(&[], &env).unwrap().plan.default_command, &command);
        }
    }

    #[test]
    fn only_an_unquoted_operator_needs_a_shell(words in vec("[a-z ;&|<>`'\"$(\\\\#\n]{0,8}", 1..4), operator in "[;|]|&&|\n", gap in " ?") {
        let quoted = words::for_shell(&Vec::from_iter(words.iter().map(OsString::from)));
        prop_assert_eq!(shell::first_operator(quoted.as_bytes()), None);
        let joined = format!("{quoted}{gap}{operator}{gap}{quoted}");
        prop_assert!(shell::first_operator(joined.as_bytes()).is_some(), "{joined}");
    }

    #[test]
    fn the_environment_bundle_keeps_every_byte(entries in vec(("[A-Z_(][A-Z0-9:]{0,8}", bytes(), prop::bool::weighted(0.01)), 0..6)) {
        let entry = |(name, mut value, is_large): (String, OsString, bool)| {
            value.push("9:".repeat(if is_large { 70_000 } else { 0 }));
            (name.into(), value)
        };
        let entries: bundle::Entries = entries.into_iter().map(entry).collect();
        let parts = bundle::pack(&entries);
        prop_assert!(parts.values().all(|part| part.len() < 120_000));
        prop_assert_eq!(bundle::unpack(|name| parts.get(name)), Some(entries));
    }

    #[test]
    fn json_keeps_spelling_and_order(number in "-?(0|[1-9][0-9]{0,25})(\\.[0-9]{1,4})?([eE][+-]?[0-9]{1,3})?", text in any::<String>()) {
        let document = format!(r#"{{"z":[{number},null],"a":{}}}"#, serde_json::to_string(&text).unwrap());
        prop_assert_eq!(Json::parse(&document).unwrap().to_string(), document);
    }

    #[test]
    fn nothing_printable_can_start_a_line(text in any::<Vec<char>>()) {
        let shown = text::printable(&String::from_iter(text));
        prop_assert!(!shown.contains(|c: char| c.is_control() || c == '\u{2028}'), "{shown:?}");
    }
}
