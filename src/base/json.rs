//! JSON that keeps each number's spelling and each object's order, which `serde_json::Value` loses.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde::ser::{Error as _, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::base::limits;

pub type Members = Vec<(String, Json)>;

#[derive(Debug, Clone, PartialEq)]
pub enum Json {
    Null,
    Bool(bool),
    Number(String),
    String(String),
    Array(Vec<Json>),
    Object(Members),
}

impl Json {
    pub fn parse(text: &str) -> Result<Self, String> {
        // Counted first, because a list of tiny values takes many times its size in memory.
        if text.len() > limits::JSON_VALUES
            && text.matches([',', '[', '{']).count() > limits::JSON_VALUES
        {
            return Err(format!("over the limit of {} values", limits::JSON_VALUES));
        }
        Self::from_raw(read(text)?, 0)
    }

    fn from_raw(raw: &RawValue, depth: usize) -> Result<Self, String> {
        if depth > limits::JSON_DEPTH {
            return Err(format!("nested deeper than the limit of {}", limits::JSON_DEPTH));
        }
        let text = raw.get();
        let child = |raw| Self::from_raw(raw, depth + 1);
        Ok(match text.as_bytes().first() {
            Some(b'n') => Self::Null,
            Some(b't' | b'f') => Self::Bool(text == "true"),
            Some(b'"') => Self::String(read(text)?),
            Some(b'[') => {
                let items = read::<Vec<&RawValue>>(text)?.into_iter();
                Self::Array(items.map(child).collect::<Result<_, _>>()?)
            }
            Some(b'{') => {
                let members = read::<RawMembers>(text)?.0.into_iter();
                let members = members.map(|(key, raw)| child(raw).map(|value| (key, value)));
                Self::Object(members.collect::<Result<_, _>>()?)
            }
            _ => Self::Number(text.to_owned()),
        })
    }

    pub fn object<K: Into<String>>(members: impl IntoIterator<Item = (K, Json)>) -> Self {
        Self::Object(members.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }

    pub fn array<T: Into<Json>>(items: impl IntoIterator<Item = T>) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }

    /// The member called `key`, unless it is null.
    pub fn get(&self, key: &str) -> Option<&Json> {
        let (_, value) = self.members()?.iter().find(|(name, _)| name == key)?;
        if *value == Self::Null { None } else { Some(value) }
    }

    pub fn members(&self) -> Option<&Members> {
        if let Self::Object(members) = self { Some(members) } else { None }
    }

    pub fn items(&self) -> Option<&[Json]> {
        if let Self::Array(items) = self { Some(items) } else { None }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// A string's own text; anything else as JSON.
    pub fn plain(&self) -> String {
        self.as_str().map_or_else(|| self.to_string(), str::to_owned)
    }

    pub fn sort_keys(&mut self) {
        match self {
            Self::Array(items) => items.iter_mut().for_each(Self::sort_keys),
            Self::Object(members) => {
                members.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
                members.iter_mut().for_each(|(_, value)| value.sort_keys());
            }
            _ => {}
        }
    }

    pub fn pretty(&self) -> String {
        serde_json::to_string_pretty(self).unwrap_or_default() + "\n"
    }
}

fn read<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, String> {
    serde_json::from_str(text).map_err(|error| error.to_string())
}

struct RawMembers<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for RawMembers<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(RawMembers(Vec::new()))
    }
}

impl<'a> Visitor<'a> for RawMembers<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    /// Of two members with one key the last wins, as in Python, which the worker will use.
    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut indices = BTreeMap::new();
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            let index = *indices.entry(key.clone()).or_insert(self.0.len());
            match self.0.get_mut(index) {
                Some(member) => member.1 = value,
                None => self.0.push((key, value)),
            }
        }
        Ok(self)
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(value) => serializer.serialize_bool(*value),
            Self::Number(text) => {
                read::<&RawValue>(text).map_err(S::Error::custom)?.serialize(serializer)
            }
            Self::String(text) => serializer.serialize_str(text),
            Self::Array(items) => serializer.collect_seq(items),
            Self::Object(members) => serializer.collect_map(members.iter().map(|(k, v)| (k, v))),
        }
    }
}

impl Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

impl From<String> for Json {
    fn from(text: String) -> Self {
        Self::String(text)
    }
}

impl From<usize> for Json {
    fn from(number: usize) -> Self {
        Self::Number(number.to_string())
    }
}

impl<T: Into<Json>> From<Option<T>> for Json {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
