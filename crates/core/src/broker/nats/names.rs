//! The names of streams, and the subjects of JetStream.

use crate::broker::BrokerError;

pub const API: &str = "$JS.API";
const ACK: &str = "$JS.ACK.";
const DEAD: &str = "_dead";
/// The server's limit, less the ending of the dead letters' stream.
const MAX_NAME_BYTES: usize = 250;

/// A stream's name is one token of a subject, so it has no dot.
pub fn spelling(queue: &str) -> String {
    queue.replace('.', "_")
}

/// The stream of a queue, if its name is one that can stand in a subject.
pub fn stream(queue: &str) -> Result<String, BrokerError> {
    let fits = |sign: char| !sign.is_whitespace() && !sign.is_control() && !"*>/\\".contains(sign);
    if queue.is_empty() || queue.len() > MAX_NAME_BYTES + DEAD.len() || !queue.chars().all(fits) {
        return Err(BrokerError::Refused(format!(
            "{queue:?} cannot name a stream: it takes 1 to {MAX_NAME_BYTES} bytes, with no space and none of * > / \\"
        )));
    }
    Ok(spelling(queue))
}

pub fn dead_letters(stream: &str) -> String {
    [stream, DEAD].concat()
}

pub fn is_subject(subject: &str) -> bool {
    subject.split('.').all(|token| !token.is_empty() && !token.contains(char::is_whitespace))
}

pub fn matches(pattern: &str, subject: &str) -> bool {
    let mut tokens = subject.split('.');
    for wanted in pattern.split('.') {
        match tokens.next() {
            Some(_) if wanted == ">" => return true,
            Some(token) if wanted == "*" || wanted == token => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}

pub fn pull(stream: &str, consumer: &str) -> String {
    format!("{API}.CONSUMER.MSG.NEXT.{stream}.{consumer}")
}

/// The stream and consumer of a pull, under whatever prefix a domain gives the API.
pub fn pulled(subject: &str) -> Option<(&str, &str)> {
    subject.split_once(".CONSUMER.MSG.NEXT.")?.1.split_once('.')
}

/// What the reply subject of a delivery says. Publishing to it settles the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AckSubject<'a> {
    /// All that comes before the numbers.
    prefix: &'a str,
    pub stream: &'a str,
    pub consumer: &'a str,
    /// From 1.
    pub attempt: u64,
    /// The message's place in its stream.
    pub sequence: u64,
    /// The delivery's place among its consumer's.
    pub delivery: u64,
}

impl<'a> AckSubject<'a> {
    pub fn parse(subject: &'a str) -> Option<Self> {
        let tokens = Vec::from_iter(subject.strip_prefix(ACK)?.splitn(10, '.'));
        // The longer form has a domain and an account first.
        let first = match tokens.len() {
            7 => 0,
            9.. => 2,
            _ => return None,
        };
        let number = |place: usize| tokens[first + place].parse().ok();
        let names: usize = tokens[..first + 2].iter().map(|token| token.len() + 1).sum();
        Some(Self {
            prefix: &subject[..ACK.len() + names],
            stream: tokens[first],
            consumer: tokens[first + 1],
            attempt: number(2)?,
            sequence: number(3)?,
            delivery: number(4)?,
        })
    }

    /// A subject of the same consumer that names no message.
    pub fn of_nothing(self) -> String {
        format!("{}1.{}.1.0.0", self.prefix, i64::MAX - 1)
    }
}

pub fn ack(stream: &str, consumer: &str, sequence: u64, delivery: u64) -> String {
    format!("{ACK}{stream}.{consumer}.1.{sequence}.{delivery}.0.0")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_an_ack_subject_are_read() {
        for subject in ["$JS.ACK.s.c.2.7.9.1799.0", "$JS.ACK.hub.AH.s.c.2.7.9.1799.0.x"] {
            let it = AckSubject::parse(subject).unwrap();
            assert_eq!(
                (it.stream, it.consumer, it.attempt, it.sequence, it.delivery),
                ("s", "c", 2, 7, 9)
            );
            assert_eq!(AckSubject::parse(&it.of_nothing()).unwrap().consumer, "c");
        }
        assert_eq!(AckSubject::parse("$JS.ACK.s.c.2.7.9"), None);
    }

    #[test]
    fn a_name_cannot_add_to_a_subject_or_a_line() {
        assert_eq!(stream("a.b-c").unwrap(), "a_b-c");
        for name in ["", "a b", "a\r\nPUB", "*", ">", "../a"] {
            assert!(stream(name).is_err(), "{name:?}");
        }
    }

    #[test]
    fn a_wildcard_needs_a_token_to_stand_for() {
        assert!(matches("a.>", "a.b.c") && matches("a.*", "a.b") && matches("a", "a"));
        assert!(!matches("a.>", "a") && !matches("a.*", "a.b.c") && !matches("a.b", "a"));
    }
}
