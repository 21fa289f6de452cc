//! What a broker's answer means, for the decoders of protocols in which any frame may ask for one.

use super::{
    Settlement,
    decoder::{Fact, Transaction},
};

/// Something of a client's that the broker is yet to answer.
pub enum Request {
    Publish(u64),
    Acks(Vec<u64>),
    Commit(Transaction),
    Goodbye,
}

impl Request {
    /// What a frame of these facts asks to have answered, if anything.
    pub fn of(facts: &mut [Fact]) -> Option<Self> {
        let mut acks = Vec::new();
        for fact in facts {
            match fact {
                Fact::Settled {
                    delivery,
                    how: Settlement::Ack,
                    answered,
                    transaction: None,
                    ..
                } => {
                    *answered = true;
                    acks.push(*delivery);
                }
                Fact::Commit { transaction, answered } => {
                    *answered = true;
                    return Some(Self::Commit(*transaction));
                }
                _ => {}
            }
        }
        (!acks.is_empty()).then_some(Self::Acks(acks))
    }

    pub fn answered(self, refusal: Option<&str>) -> Vec<Fact> {
        let words = || refusal.map(str::to_owned);
        match self {
            Self::Publish(publish) => vec![Fact::Confirmed { publish, stored: refusal.is_none() }],
            Self::Acks(acks) => acks
                .into_iter()
                .map(|delivery| Fact::Receipt { delivery, refusal: words() })
                .collect(),
            Self::Commit(transaction) => vec![Fact::Committed { transaction, refusal: words() }],
            Self::Goodbye => vec![Fact::GoodbyeAnswered],
        }
    }
}
