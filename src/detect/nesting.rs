//! What a trainit leaves for any trainit that runs beneath it.
//!
//! Beside the public `TRAINIT_JOB_*` there is one private variable. It tells the variables that
//! trainit set from the user's own, and the layers that were already read from new ones.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use crate::base::env::Environment;
use crate::base::json::Json;
use crate::base::text::stable_hash;
use crate::job::{Basis, Cluster, Job, Known, Layer, Layout};

pub const PRIVATE_VARIABLE: &str = "TRAINIT_JOB_PRIVATE";
/// A longer list of slots is left out of the private variable.
const SLOTS_BYTES: usize = 8192;

/// torchrun sets these itself, perhaps to the very values that trainit had set.
const TORCHRUNS_OWN: [&str; 6] = ["RANK", "WORLD_SIZE", "MASTER_", "LOCAL_", "GROUP_", "ROLE_"];
/// How the private variable spells each basis. A default is not passed on.
const BASES: [(Basis, &str); 4] = [
    (Basis::Stated, "stated"),
    (Basis::Read, "read"),
    (Basis::Derived, "derived"),
    (Basis::Assumed, "derived"),
];

/// Enough of a layer to recognize it.
#[derive(Debug, Clone, PartialEq)]
pub struct LayerMark {
    pub platform: String,
    /// A digest of the job's id. Empty if the layer has none.
    pub id: String,
    /// A digest of the layer's facts.
    pub facts: String,
}

impl LayerMark {
    /// Whether the two are of one platform, but of different jobs on it.
    pub fn is_of_another_job(&self, other: &Self) -> bool {
        let are_both_named = !self.id.is_empty() && !other.id.is_empty();
        self.platform == other.platform && are_both_named && self.id != other.id
    }

    pub fn of(platform: &str, layer: &Layer) -> Self {
        // --nproc may correct a launcher's local rank.
        let facts = layer
            .shared_facts()
            .into_iter()
            .chain(layer.own_facts())
            .filter(|(name, _)| *name != "local_rank");
        let facts = Json::array(facts.map(|(_, fact)| fact.map(|fact| fact.value)));
        let facts = format!("{facts}{}", layer.traits.port_seed.get().unwrap_or_default());
        let id = layer.id.value().map_or_else(String::new, |id| digest(id.as_ref()));
        Self { platform: platform.to_owned(), id, facts: digest(facts.as_ref()) }
    }
}

fn digest(value: &OsStr) -> String {
    format!("{:x}", stable_hash(value.as_bytes()))
}

/// The private variable's value, for a worker to which trainit gave `variables`.
pub fn marks<'a>(
    job: &Job,
    layers: &[LayerMark],
    variables: impl Iterator<Item = (&'a String, &'a OsString)>,
) -> String {
    let layer =
        |mark: &LayerMark| Json::array([&mark.platform, &mark.id, &mark.facts].map(String::as_str));
    let flag = |is_set: bool| if is_set { Json::Bool(true) } else { Json::Null };
    let launcher = job.started_by.as_ref();
    let slots = job.slots.as_deref().map(Layout::format_counts);
    let has_ports = |cluster: &Rc<Cluster>| cluster.all().any(|(_, task)| task.port.is_some());
    let members = [
        ("set", Json::object(variables.map(|(name, value)| (name, digest(value).into())))),
        ("layers", Json::array(layers.iter().map(layer))),
        ("facts", bases_of_facts(job)),
        ("launcher", launcher.map(|launcher| launcher.name.as_str()).into()),
        ("starts", launcher.map(|launcher| launcher.starts.name()).into()),
        ("local_size", job.local_size.get().into()),
        ("slots", slots.filter(|text| text.len() < SLOTS_BYTES).into()),
        ("cluster", flag(job.cluster.value().is_some_and(has_ports))),
        ("listed_for_mpirun", flag(job.listing.listed_for_mpirun)),
    ];
    let is_empty = |value: &Json| {
        *value == Json::Null
            || value.items() == Some(&[])
            || value.members().is_some_and(Vec::is_empty)
    };
    Json::object(members.into_iter().filter(|(_, value)| !is_empty(value))).to_string()
}

/// How each of the job's facts is known.
fn bases_of_facts(job: &Job) -> Json {
    let mut bases = Vec::new();
    for (name, fact) in job.shared_facts().into_iter().chain(job.own_facts()) {
        if let Some(fact) = fact
            && name != "platforms"
            && let Some((_, word)) = BASES.iter().find(|(basis, _)| *basis == fact.basis)
        {
            bases.push((name, Json::from(*word)));
        }
    }
    Json::object(bases)
}

/// A trainit further out.
pub struct Outer {
    pub marks: Json,
    /// The `TF_CONFIG` that the outer trainit left in force.
    pub tf_config: Option<OsString>,
}

impl Outer {
    /// Removes what an outer trainit set from `env`, so that it isn't taken for the user's.
    pub fn take_from(env: &mut Environment) -> Option<Self> {
        let marks = Json::parse(env.remove(OsStr::new(PRIVATE_VARIABLE))?.to_str()?).ok()?;
        let tf_config = env.get(OsStr::new("TF_CONFIG")).cloned();
        let set = marks.get("set").and_then(Json::members).map_or(&[][..], Vec::as_slice);
        let is_unchanged = |(name, mark): &&(String, Json)| {
            env.get(OsStr::new(name)).is_some_and(|value| mark.as_str() == Some(&digest(value)))
        };
        let marked: Vec<&str> =
            set.iter().filter(is_unchanged).map(|(name, _)| name.as_str()).collect();
        let run_id = "TORCHELASTIC_RUN_ID";
        let under_torchrun = env.contains_key(OsStr::new(run_id)) && !marked.contains(&run_id);
        for name in marked {
            let is_torchruns =
                under_torchrun && TORCHRUNS_OWN.iter().any(|start| name.starts_with(start));
            if !is_torchruns {
                env.remove(OsStr::new(name));
            }
        }
        Some(Self { marks, tf_config })
    }

    pub fn layers(&self) -> Vec<LayerMark> {
        let layers = self.marks.get("layers").and_then(Json::items).unwrap_or_default();
        let mark = |layer: &Json| match layer.items()? {
            [platform, id, facts] => {
                Some(LayerMark { platform: platform.plain(), id: id.plain(), facts: facts.plain() })
            }
            _ => None,
        };
        layers.iter().filter_map(mark).collect()
    }

    /// How the outer trainit knew a fact, unless that was only a default.
    pub fn basis_of(&self, fact: &str) -> Option<Basis> {
        let word = self.marks.get("facts")?.get(fact)?.as_str()?;
        BASES.iter().find(|(_, known)| *known == word).map(|(basis, _)| *basis)
    }
}
