//! Publishes that wait for the broker's confirm.

use std::{iter, sync::Arc};

use crate::{
    broker::{LinkEvent, Outgoing, Token},
    model::forward::{UNROUTABLE, exchange_of},
    numbered::Numbered,
};

#[derive(Default)]
pub struct Confirms {
    published: u64,
    waiting: Numbered<Publish>,
}

struct Publish {
    token: Option<Token>,
    queue: Arc<str>,
    /// A returned message does not say which publish it was.
    checksum: u32,
    returned: Option<String>,
}

impl Confirms {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn expect(&mut self, message: Outgoing, token: Option<Token>) {
        self.published += 1;
        let checksum = crc32fast::hash(&message.body);
        let publish = Publish { token, queue: message.queue, checksum, returned: None };
        self.waiting.insert(self.published, publish);
    }

    /// An unroutable message comes back first, and is then confirmed like any other.
    pub fn returned(&mut self, queue: &str, body: &[u8], why: &str) -> Result<(), String> {
        let checksum = crc32fast::hash(body);
        let mut open = self.waiting.values_mut().filter(|it| it.returned.is_none());
        let publish = open.find(|it| it.checksum == checksum && *it.queue == *queue);
        let publish = publish.ok_or("the broker returned a message that was not sent")?;
        let lack = if exchange_of(queue).is_some() { UNROUTABLE } else { "no such queue" };
        publish.returned = Some(format!("{why} - {lack}"));
        Ok(())
    }

    pub fn answer(
        &mut self,
        tag: u64,
        multiple: bool,
        stored: bool,
    ) -> impl Iterator<Item = LinkEvent> {
        let covered = iter::from_fn(move || match (multiple, tag) {
            (false, _) => self.waiting.remove(tag),
            (true, 0) => self.waiting.pop_through(u64::MAX),
            (true, _) => self.waiting.pop_through(tag),
        });
        covered.filter_map(move |publish| {
            let token = publish.token?;
            Some(match publish.returned {
                Some(why) => LinkEvent::Refused(token, why),
                None if stored => LinkEvent::Done(token),
                None => LinkEvent::Refused(token, "the broker rejected the publish".into()),
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_return_refuses_its_own_publish_and_not_an_earlier_one_to_that_queue() {
        let mut confirms = Confirms::default();
        for (token, body) in [(1, "stored"), (2, "unroutable"), (3, "rejected")] {
            let (queue, body) = ("q".into(), body.into());
            let message = Outgoing {
                queue,
                headers: vec![],
                body,
                persistent: true,
                is_text: false,
                key: None,
            };
            confirms.expect(message, Some(token));
        }
        confirms.returned("q", b"unroutable", "NO_ROUTE").unwrap();
        assert!(confirms.returned("q", b"unroutable", "NO_ROUTE").is_err());
        let mut events = Vec::from_iter(confirms.answer(3, false, false));
        events.extend(confirms.answer(2, true, true));
        use LinkEvent::{Done, Refused};
        assert!(matches!(events[..], [Refused(3, _), Done(1), Refused(2, _)]), "{events:?}");
        assert!(confirms.is_empty());
    }
}
