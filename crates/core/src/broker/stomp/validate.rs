//! What is refused before it is sent, because a broker would misread it or drop it quietly.

const MAX_NAME_BYTES: usize = 255;

/// Headers that the driver writes, or that the broker writes on delivery.
const RESERVED: [&str; 9] = [
    "destination",
    "destination-type",
    "content-length",
    "persistent",
    "receipt",
    "transaction",
    "subscription",
    "message-id",
    "ack",
];

/// Headers that brokers read as milliseconds.
const MILLISECONDS: [&str; 4] =
    ["expires", "timestamp", "AMQ_SCHEDULED_TIME", "AMQ_SCHEDULED_DELAY"];

/// Wildcards and lists would reach other people's queues.
pub fn queue(name: &str) -> Result<(), String> {
    let special = |c: char| c.is_control() || matches!(c, '*' | '#' | '>' | ',' | '?' | '/');
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        Err(format!("a queue's name must be 1 to {MAX_NAME_BYTES} bytes long"))
    } else if let Some(character) = name.chars().find(|&c| special(c)) {
        Err(format!("the queue name {name:?} holds {character:?}, which is special over STOMP"))
    } else {
        Ok(())
    }
}

pub fn header(name: &str, value: &str) -> Result<(), String> {
    let within = |most: i64| value.parse().is_ok_and(|number: i64| (0..=most).contains(&number));
    let problem = if name.is_empty() || name.contains('\0') || value.contains('\0') {
        "needs a name, and cannot hold a NUL"
    } else if RESERVED.iter().any(|reserved| reserved.eq_ignore_ascii_case(name)) {
        "belongs to STOMP itself; choose another name"
    } else if MILLISECONDS.contains(&name) && !within(i64::MAX) {
        "must be a whole number of milliseconds, such as 1700000000000"
    } else if name == "priority" && !within(9) {
        "must be a number from 0 to 9"
    } else {
        return Ok(());
    };
    Err(format!("the header {name:?} {problem}"))
}

/// `name = 'value'`, with the value kept as text.
pub fn selector(name: &str, value: &str) -> Result<String, String> {
    let word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    if !word || !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
        return Err(format!("a selector cannot name the header {name:?}"));
    }
    header(name, value)?;
    Ok(format!("{name} = '{}'", value.replace('\'', "''")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_reach_other_queues_are_refused() {
        for name in ["", "a.#", "a.*", "a.>", "a,b", "a\nb", &"q".repeat(256)] {
            assert!(queue(name).is_err(), "{name}");
        }
        assert_eq!(queue("run-1.sink_é"), Ok(()));
    }

    #[test]
    fn headers_that_a_broker_would_misread_are_refused() {
        for (name, value) in [("expires", "2030-01-01"), ("priority", "10"), ("Receipt", "1")] {
            assert!(header(name, value).unwrap_err().contains(name));
        }
        assert_eq!(header("timestamp", "1700000000000"), Ok(()));
    }

    #[test]
    fn a_selector_keeps_its_value_as_text() {
        assert_eq!(selector("run", "x' OR 'a'='a").unwrap(), "run = 'x'' OR ''a''=''a'");
        assert!(selector("1=1 OR run", "x").is_err());
    }
}
