//! A message's identity as the user's worker sees it, and finding that in whatever the worker emits.

use std::sync::Arc;

use regex::bytes::{Captures, Regex};

use crate::model::identity::{Lineage, MessageId};

/// Every spelling begins with something of this run's, so that no other text is taken for one.
pub struct Ids {
    run: String,
    uuid_start: String,
    number_start: u32,
    pattern: Regex,
    lineage: Arc<Lineage>,
}

impl Ids {
    pub fn new(run: &str, lineage: Arc<Lineage>) -> Self {
        let hash = crc32fast::hash(run.as_bytes());
        let uuid_start = format!("{hash:08x}-0000-4000-8000-");
        // With eight digits after it, a JavaScript number still holds it exactly.
        let number_start = 1_000_000 + hash % 8_000_000;
        // JSON and URLs may escape the slashes.
        let pattern = format!(
            r"(?-u){}((?:(?:/|\\+/|%2[Ff])[wc]\d+)+)|(?i:{uuid_start}([0-9a-f]{{12}}))|{number_start}(\d{{8}})",
            regex::escape(run)
        );
        let pattern = Regex::new(&pattern).expect("the run's id is escaped");
        Self { run: run.to_owned(), uuid_start, number_start, pattern, lineage }
    }

    pub fn id(&self, message: MessageId) -> String {
        format!("{}/{}", self.run, self.lineage.name(message))
    }

    pub fn uuid(&self, message: MessageId) -> String {
        format!("{}{message:012x}", self.uuid_start)
    }

    pub fn number(&self, message: MessageId) -> String {
        format!("{}{message:08}", self.number_start)
    }

    /// Each message that the text names, once.
    pub fn find(&self, text: &[u8]) -> Vec<MessageId> {
        let mut found: Vec<_> =
            self.pattern.captures_iter(text).filter_map(|it| self.read(&it)).collect();
        found.sort_unstable();
        found.dedup();
        found
    }

    /// The text with every id taken out.
    pub fn blank(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.pattern.replace_all(text.as_bytes(), b"*")).into_owned()
    }

    fn read(&self, found: &Captures<'_>) -> Option<MessageId> {
        let part = |index| str::from_utf8(found.get(index)?.as_bytes()).ok();
        let message = match (part(1), part(2)) {
            (Some(name), _) => {
                let name = name.replace("%2F", "/").replace("%2f", "/").replace('\\', "");
                self.lineage.find(&name[1..])?
            }
            (_, Some(hex)) => u32::from_str_radix(hex, 16).ok()?,
            _ => part(3)?.parse().ok()?,
        };
        (message < self.lineage.total()).then_some(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::run::{Batch, Fanout, RouteInfo};

    fn ids(run: &str) -> Ids {
        let fanout = Some(Fanout { to: 1, children: 12 });
        let routes = [RouteInfo { fanout, ..RouteInfo::default() }, RouteInfo::default()];
        let batch = Batch { phase: 0, route: 0, count: 20, keys: 0, on_demand: false };
        Ids::new(run, Arc::new(Lineage::new(&routes, &[batch]).unwrap()))
    }

    #[test]
    fn every_spelling_names_its_own_message_and_only_in_its_own_run() {
        let (ours, theirs) = (ids("ab12"), ids("cd34"));
        for message in 0..ours.lineage.total() {
            let (id, uuid) = (ours.id(message), ours.uuid(message));
            let escaped = [id.replace('/', r"\/"), id.replace('/', "%2F"), uuid.to_uppercase()];
            for spelling in [id, uuid, ours.number(message)].into_iter().chain(escaped) {
                let text = format!("{{\"a\":\"{spelling}\",\"again\":\"{spelling}\"}}");
                assert_eq!(ours.find(text.as_bytes()), [message], "{text}");
                assert_eq!(theirs.find(text.as_bytes()), [0; 0], "{text}");
            }
        }
    }

    #[test]
    fn a_message_that_the_run_never_planned_is_not_found() {
        let ids = ids("ab12");
        let text = format!("ab12/w21 ab12/w1/c13 ab12/c1 {} {}", ids.uuid(260), ids.number(260));
        assert_eq!(ids.find(text.as_bytes()), [0; 0]);
    }
}
