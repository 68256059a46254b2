//! `--check`: naming the nodes that differ from the rest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::base::node::Node;
use crate::base::text;
use crate::link::messages::{Difference, Inventory};

/// These keep the answer within one message.
const MOST_DIFFERENCES: usize = 100;
const TEXT_BYTES: usize = 400;

/// `nodes` are in the order of their ranks.
pub fn differences(nodes: &[(&Node, &Inventory)]) -> Vec<Difference> {
    let subjects: BTreeSet<_> = nodes.iter().flat_map(|(_, inventory)| inventory.keys()).collect();
    let mut differences = Vec::new();
    for subject in subjects {
        let mut by_value: BTreeMap<_, Vec<&Node>> = BTreeMap::new();
        for (node, inventory) in nodes {
            by_value.entry(inventory.get(subject)).or_default().push(node);
        }
        let mut groups: Vec<_> = by_value.into_iter().collect();
        // The value of most nodes counts as the right one, and in a tie that of the lowest rank.
        groups.sort_by_key(|(_, nodes)| (Reverse(nodes.len()), nodes[0].index));
        let Some((usual, others)) = groups.split_first() else { continue };
        for other in others {
            differences.push(Difference {
                subject: text::shorten(subject, TEXT_BYTES),
                text: format!("{}, but {}", describe(other), describe(usual)),
            });
        }
    }
    differences.truncate(MOST_DIFFERENCES);
    differences
}

fn describe((value, nodes): &(Option<&String>, Vec<&Node>)) -> String {
    let names: Vec<_> = nodes.iter().map(ToString::to_string).collect();
    let value = value.map_or("unset", String::as_str);
    format!("{} on {}", text::shorten(value, TEXT_BYTES), text::some_of(&names))
}
