//! Finds the turns in a connection's bytes. It has no I/O.

use std::{collections::VecDeque, ops::Range, sync::LazyLock};

use bytes::{Bytes, BytesMut};
use regex::bytes::Regex;

use super::postgres;

static RESP_COMMAND: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\*[0-9]+\r\n\$[0-9]+\r\n([A-Za-z][A-Za-z._]{1,23})\r\n"));
static HTTP_METHOD: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|CONNECT) (?-u:\S)+ HTTP/1\.")
});

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// Some of the client's bytes, to be forwarded together.
pub struct Piece {
    pub bytes: Bytes,
    /// Present if they begin a turn.
    pub label: Option<String>,
    pub refusal: Option<Refusal>,
}

impl Piece {
    pub fn plain(bytes: BytesMut) -> Self {
        Self { bytes: bytes.freeze(), label: None, refusal: None }
    }
}

/// The edit to a request that makes the server refuse it.
pub struct Refusal {
    pub replace: Range<usize>,
    pub with: Vec<u8>,
}

impl Refusal {
    pub fn applied_to(&self, request: &[u8]) -> Bytes {
        [&request[..self.replace.start], &self.with, &request[self.replace.end..]].concat().into()
    }
}

/// What the client's first bytes showed the connection to speak.
#[derive(Default)]
enum Language {
    #[default]
    Unheard,
    /// With the pattern that captures a request's label, if there is one.
    Unframed(Option<&'static Regex>),
    Postgres(Box<postgres::Session>),
}

/// One connection's turns.
#[derive(Default)]
pub struct Conversation {
    language: Language,
    /// The ticket of each turn that has been forwarded and not answered. A refused one has none.
    unanswered: VecDeque<Option<u64>>,
}

impl Conversation {
    /// Takes the next piece off the front of `unsent`, unless more has to arrive first.
    pub fn next_piece(&mut self, unsent: &mut BytesMut) -> Option<Piece> {
        if unsent.is_empty() {
            return None;
        }
        match &mut self.language {
            Language::Unheard => {
                let labelled = [&*RESP_COMMAND, &*HTTP_METHOD];
                self.language = if postgres::is_greeting(unsent) {
                    Language::Postgres(Box::default())
                } else {
                    Language::Unframed(labelled.into_iter().find(|it| it.is_match(unsent)))
                };
                self.next_piece(unsent)
            }
            Language::Postgres(session) => session.next_piece(unsent),
            Language::Unframed(pattern) => {
                let label = self.unanswered.is_empty().then(|| {
                    let found = pattern.and_then(|it| it.captures(unsent));
                    found.map(|it| String::from_utf8_lossy(&it[1]).to_uppercase())
                });
                let label = label.map(Option::unwrap_or_default);
                Some(Piece { label, ..Piece::plain(unsent.split()) })
            }
        }
    }

    /// The turn that the last piece began is about to be forwarded.
    pub fn await_answer(&mut self, ticket: Option<u64>) {
        self.unanswered.push_back(ticket);
    }

    /// The tickets of the turns whose answers begin in these bytes of the server's.
    pub fn answered_by(&mut self, chunk: &[u8]) -> Vec<u64> {
        let answers = match &mut self.language {
            Language::Postgres(session) => session.answers_in(chunk).unwrap_or_else(|| {
                self.language = Language::Unframed(None);
                0
            }),
            _ => 1,
        };
        self.unanswered.drain(..answers.min(self.unanswered.len())).flatten().collect()
    }
}
