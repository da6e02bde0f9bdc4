//! A value that has been read and checked.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use sandbox_core::Volume;
use serde::{Serialize, Serializer};

/// A setting's value. It displays as `config get` prints it: lists and maps as JSON, the rest bare.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// No value, and no default.
    Unset,
    /// True or false.
    Switch(bool),
    /// A count, a port, or a size in the key's unit.
    Whole(u64),
    /// A number of processors.
    Number(f64),
    /// A time, which displays in seconds.
    Time(Duration),
    /// A name or a path.
    Text(String),
    /// A list.
    List(Vec<String>),
    /// Variables by name.
    Map(BTreeMap<String, String>),
}

// A key's kind fixes which variant it holds, so each accessor's fallback serves `Unset` alone.
impl Value {
    pub(crate) fn is_on(&self) -> bool {
        matches!(self, Self::Switch(true))
    }

    pub(crate) fn whole(&self) -> u64 {
        if let Self::Whole(whole) = self { *whole } else { 0 }
    }

    pub(crate) fn number(&self) -> f64 {
        if let Self::Number(number) = self { *number } else { 0.0 }
    }

    pub(crate) fn time(&self) -> Duration {
        if let Self::Time(time) = self { *time } else { Duration::ZERO }
    }

    pub(crate) fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }

    pub(crate) fn items(&self) -> &[String] {
        if let Self::List(items) = self { items } else { &[] }
    }

    pub(crate) fn volumes(&self) -> Vec<Volume> {
        self.items().iter().filter_map(|item| crate::volume::parse(item).ok()).collect()
    }

    pub(crate) fn variables(&self) -> BTreeMap<String, String> {
        if let Self::Map(variables) = self { variables.clone() } else { BTreeMap::new() }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Unset => serializer.serialize_none(),
            Self::Switch(on) => on.serialize(serializer),
            Self::Whole(whole) => whole.serialize(serializer),
            Self::Number(number) => number.serialize(serializer),
            Self::Time(time) if time.subsec_nanos() == 0 => time.as_secs().serialize(serializer),
            Self::Time(time) => time.as_secs_f64().serialize(serializer),
            Self::Text(text) => text.serialize(serializer),
            Self::List(items) => items.serialize(serializer),
            Self::Map(variables) => variables.serialize(serializer),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unset => formatter.pad(""),
            Self::Number(number) => formatter.pad(&number.to_string()),
            Self::Text(text) => formatter.pad(text),
            other => formatter.pad(&serde_json::to_string(other).map_err(|_| fmt::Error)?),
        }
    }
}
