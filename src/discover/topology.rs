//! Finds a worker's input, the way into it and its dead letters, among all that it declared.

use super::{outline::Address, seen::Seen};
use crate::broker::{Declaration, Entity};

/// What people call a queue to which a worker publishes the messages that it gives up on.
const DEAD_WORDS: [&str; 8] =
    ["dead", "dlq", "park", "poison", "fail", "error", "reject", "quarantine"];
/// Fills the wildcards of a binding's pattern.
const ANY_WORD: &str = "sample";

/// The queues that may be its input, the likeliest first. One that is named after another, as
/// `emails.DQ` is after `emails`, serves that one.
pub fn inputs(seen: &Seen) -> Vec<&str> {
    let mut all = Vec::from_iter(seen.lasting_subscriptions().map(String::as_str));
    if all.is_empty() {
        all = Vec::from_iter(seen.subscriptions.iter().map(String::as_str));
    }
    let serves = |name: &str| all.iter().any(|other| name != *other && name.starts_with(other));
    let mut inputs = all.clone();
    // Threads subscribe in any order.
    inputs.sort_by_key(|name| (serves(name) || sounds_dead(name), *name));
    inputs
}

fn sounds_dead(queue: &str) -> bool {
    DEAD_WORDS.iter().any(|word| queue.to_lowercase().contains(word))
}

/// Whether messages wait on this queue until their time is up, or go from it to one that the worker reads.
pub fn is_delay_queue(seen: &Seen, queue: &str) -> bool {
    let is_read = |key: &str| seen.subscriptions.iter().any(|it| it == key);
    let waits =
        |it: &Declaration| it.expires_messages() || it.dead_letter_key().is_some_and(is_read);
    passes_on(seen, queue) && seen.queue(queue).is_some_and(waits)
}

fn passes_on(seen: &Seen, queue: &str) -> bool {
    seen.queue(queue).is_some_and(|it| it.dead_letter_exchange().is_some())
}

/// The binding by which producers reach the queue. One by which retries return comes second.
pub fn via(seen: &Seen, queue: &str) -> Option<Address> {
    let routes_by_key = |exchange: &str| {
        let declared = seen.declaration(&Entity::Exchange(exchange.to_owned()));
        declared.is_none_or(Declaration::routes_by_key)
    };
    let bindings = seen.declarations.iter().filter_map(|it| match &it.entity {
        Entity::Binding { exchange, key, to, to_exchange: false }
            if to == queue && it.arguments.is_empty() && routes_by_key(exchange) =>
        {
            Some((exchange, key))
        }
        _ => None,
    });
    let returns_retries = |exchange: &str, key: &str| {
        seen.declarations.iter().any(|it| {
            it.dead_letter_exchange() == Some(exchange)
                && it.dead_letter_key().is_none_or(|own| own == key)
        })
    };
    let (exchange, key) = bindings.min_by_key(|(exchange, key)| returns_retries(exchange, key))?;
    let words = key.split('.').map(|word| if matches!(word, "*" | "#") { ANY_WORD } else { word });
    Some(Address { exchange: exchange.clone(), key: Vec::from_iter(words).join(".") })
}

/// The queue in which its dead letters come to rest. `rejected_to` is where the broker puts them.
pub fn dead_letters(seen: &Seen, rejected_to: Option<&str>) -> Option<String> {
    let ends = seen.declarations.iter().filter_map(|it| match &it.entity {
        Entity::Queue(name) if !it.is_temporary && !passes_on(seen, name) => Some(name.as_str()),
        _ => None,
    });
    let ends = Vec::from_iter(ends.filter(|name| seen.subscriptions.iter().all(|it| it != name)));
    let named = Vec::from_iter(ends.iter().copied().filter(|name| sounds_dead(name)));
    match (rejected_to.filter(|name| ends.contains(name)), &named[..]) {
        (Some(queue), _) | (None, &[queue]) => Some(queue.to_owned()),
        _ => None,
    }
}
