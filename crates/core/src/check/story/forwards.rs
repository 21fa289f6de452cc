//! The statements that follow a worker's forwards. Each is about the message's latest one.
//!
//! `forward w1 TO [news] [work] [transient] [delayed]` publishes a copy of it there. Then come
//! `arrive w1 ROUTE`, `pass w1 QUEUE`, `take w1`, `unconfirm w1`, `bounce w1` and, for the audit,
//! `astray w1 QUEUE [delay]`.

use super::Story;
use crate::{
    ledger::Arrival,
    model::{
        event::Event,
        forward::{Forward, Terms, Trail},
    },
};

pub const VERBS: [&str; 7] = ["forward", "arrive", "pass", "take", "unconfirm", "bounce", "astray"];

impl Story {
    pub(super) fn on_forward(&mut self, verb: &str, words: &[&str]) {
        let ledger = self.ledger();
        let message = ledger.lineage.find(words[0]).expect(verb);
        let forwards = self.records.iter().filter_map(|record| match &record.1 {
            Event::Forwarded(forward) => Some(forward.message),
            _ => None,
        });
        let latest = (0..).zip(forwards).filter(|&(_, about)| about == message).last();
        let (id, has) = (|| latest.expect(verb).0, |word| words.contains(&word));
        let followed = |trail| Some(Event::Followed(message, id(), trail));
        let event = match verb {
            "forward" => {
                let route = ledger.lineage.route(message);
                let mut consumers = ledger.registry.consumers.iter();
                Some(Event::Forwarded(Box::new(Forward {
                    message,
                    link: consumers.rfind(|it| it.route == route).expect(verb).link,
                    to: words[1].to_owned(),
                    effect: crc32fast::hash(words[1].as_bytes()),
                    is_copy: !has("news"),
                    is_work: has("work"),
                    is_dead_letter: false,
                    child: None,
                    terms: Terms {
                        is_transient: has("transient"),
                        delay_ms: has("delayed").then_some(60_000),
                    },
                })))
            }
            "arrive" => match ledger.arrival(id(), self.route(words[1])) {
                Arrival::New(stamp) => followed(Trail::Arrived(stamp.message, stamp.copy)),
                other => panic!("{other:?}"),
            },
            "pass" => followed(Trail::Passed(words[1].to_owned())),
            "take" => followed(Trail::Taken),
            "unconfirm" => followed(Trail::InDoubt),
            "bounce" => followed(Trail::Unroutable),
            _ => ledger.found_astray(id(), words[1], has("delay")),
        };
        event.into_iter().for_each(|event| self.record(event));
    }
}
