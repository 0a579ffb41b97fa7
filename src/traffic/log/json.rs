//! One JSON object on each line. `a.b` names a field inside another.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Map, Value};

use super::{
    field::same_name,
    line::{Cells, Reader},
    prefix,
};

pub struct Json {
    pub wanted: Vec<String>,
}

impl Json {
    /// The fields that one line has.
    pub fn names(line: &[u8]) -> Vec<String> {
        fn within(object: Map<String, Value>) -> Vec<String> {
            let names = object.into_iter().flat_map(|(key, value)| match value {
                Value::Object(inner) => within(inner).iter().map(|name| format!("{key}.{name}")).collect(),
                _ => vec![key],
            });
            names.collect()
        }
        prefix::json_starts(line).find_map(|json| serde_json::from_slice(json).ok()).map(within).unwrap_or_default()
    }
}

impl Reader for Json {
    fn read(&self, line: &[u8], cells: &mut Cells) -> Result<(), String> {
        let mut first_column = None;
        for text in prefix::json_starts(line) {
            (0..self.wanted.len()).for_each(|cell| cells.set(cell, b""));
            let mut json = serde_json::Deserializer::from_slice(text);
            match json.deserialize_map(Picker { wanted: &self.wanted, cells }).and_then(|()| json.end()) {
                Ok(()) => return Ok(()),
                Err(error) => first_column = first_column.or(Some(line.len() - text.len() + error.column())),
            }
        }
        Err(format!("it is not a JSON object (column {})", first_column.unwrap_or(1)))
    }
}

/// Builds only the wanted values, and skips the others.
struct Picker<'a> {
    wanted: &'a [String],
    cells: &'a mut Cells,
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de> Visitor<'de> for Picker<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<Object: MapAccess<'de>>(self, mut object: Object) -> Result<(), Object::Error> {
        while let Some(Key(key)) = object.next_key()? {
            let mut takers =
                self.wanted.iter().enumerate().filter_map(|(cell, name)| Some((cell, below(name, &key)?))).peekable();
            if takers.peek().is_none() {
                object.next_value::<IgnoredAny>()?;
                continue;
            }
            let value = object.next_value()?;
            for (cell, path) in takers {
                match find(&value, path) {
                    Some(Value::String(text)) => self.cells.set(cell, text.as_bytes()),
                    None | Some(Value::Null) => {}
                    Some(other) => self.cells.set(cell, other.to_string().as_bytes()),
                }
            }
        }
        Ok(())
    }
}

/// What is left of `path` inside `key`, if it leads there. A key may itself have dots.
fn below<'a>(path: &'a str, key: &str) -> Option<&'a str> {
    let (_, rest) = path.split_at_checked(key.len()).filter(|(start, _)| same_name(start, key))?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('.') }
}

fn find<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    if path.is_empty() {
        return Some(value);
    }
    value.as_object()?.iter().find_map(|(key, inner)| find(inner, below(path, key)?))
}
