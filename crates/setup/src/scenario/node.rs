//! A YAML document as a tree that remembers where each value was written.

use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub line: u64,
    pub column: u64,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub value: Value,
    pub place: Place,
    /// The parameters that went into it, for error messages.
    pub origin: Option<String>,
}

/// Scalars stay text until the field they fill says what they are, so quoting changes nothing.
#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: String,
    pub key_place: Place,
    pub node: Node,
}

impl Node {
    pub fn get(&self, key: &str) -> Option<&Node> {
        let Value::Map(entries) = &self.value else { return None };
        entries.iter().find(|entry| entry.key == key).map(|entry| &entry.node)
    }

    /// Maps merge key by key, a null removes its key, and anything else replaces.
    pub fn overlay(&mut self, other: &Node) {
        let (Value::Map(entries), Value::Map(others)) = (&mut self.value, &other.value) else {
            *self = other.clone();
            return;
        };
        for other in others {
            let existing = entries.iter().position(|entry| entry.key == other.key);
            match (existing, &other.node.value) {
                (Some(index), Value::Null) => drop(entries.remove(index)),
                (Some(index), _) => entries[index].node.overlay(&other.node),
                (None, _) => entries.push(other.clone()),
            }
        }
    }
}

/// What is wrong with a scenario, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub place: Option<Place>,
    pub message: String,
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self { place: None, message: message.into() }
    }

    pub fn at(place: Place, message: impl Into<String>) -> Self {
        Self { place: Some(place), message: message.into() }
    }

    /// Keeps the innermost place.
    pub fn within(mut self, place: Place) -> Self {
        self.place.get_or_insert(place);
        self
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Problem {}

/// "unknown key `cont`; did you mean `count`? Valid: to, count".
pub fn unknown<'a>(what: &str, name: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 40;
    let valid: Vec<&str> = valid.into_iter().collect();
    let shown: String = name.chars().take(80).collect();
    let likeness = |candidate: &str| {
        strsim::normalized_damerau_levenshtein(&shown.to_lowercase(), &candidate.to_lowercase())
    };
    let nearest = valid.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let guess = nearest.filter(|nearest| likeness(nearest) >= 0.4);
    let guess = guess.map_or(".".to_owned(), |nearest| format!("; did you mean `{nearest}`?"));
    match valid.len() {
        0 => format!("unknown {what} `{shown}`; there are none"),
        1..=LISTED => format!("unknown {what} `{shown}`{guess} Valid: {}", valid.join(", ")),
        _ => format!("unknown {what} `{shown}`{guess}"),
    }
}
