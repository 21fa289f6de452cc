//! The contract between the tap and a protocol: where frames end, and what they mean.

use std::{
    any::Any,
    borrow::Cow,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::{Bytes, BytesMut};

pub use super::group::{GroupFact, Offset, log_of};
use super::{Declaration, Endpoint, Settlement};
use crate::model::{event::Lease, forward::Terms, link::FrameKind};

/// The most that a decoder buffers for one direction.
pub const MAX_FRAME_BYTES: usize = 128 << 20;

/// Follows both directions of one connection.
///
/// What it yields does not depend on how the bytes were split, and no input makes it panic.
pub trait Decoder: Send {
    /// Cuts the next whole frame off the front of `bytes`. An error ends the connection, and the
    /// run too if the client is a worker of the user's.
    fn next(&mut self, from: Side, bytes: &mut BytesMut) -> Result<Option<Frame>, String>;

    /// Told once, before any bytes. A client may rely on what it learned over another connection.
    fn share(&mut self, _memory: &Memory) {}

    /// Told once, before any bytes. A broker may send its clients on to other addresses.
    fn reroute(&mut self, _reroute: Reroute) {}

    /// Told of each frame that is passed on, in the order of passing. Others were dropped.
    fn passed(&mut self, _from: Side, _frame: &Frame) {}

    /// Told that the latest frame was dropped. Where replies pair with requests by order alone,
    /// [`Self::next`] then yields one that keeps its place and does nothing.
    fn dropped(&mut self, _frame: &Frame) {}

    /// From now on frames may be dropped or reordered, so none may speak for several.
    fn itemise(&mut self) {}

    /// From now on each ack asks for a receipt, where the protocol has them. One that the client
    /// did not ask for comes back as a frame with facts and no bytes.
    fn prove_acks(&mut self) {}

    /// A frame that publishes, with headers added to each of its messages. They take the place
    /// of any of the same name, and need no escaping.
    fn with_headers(&self, publish: &Bytes, headers: &[Headers]) -> Option<Bytes>;

    /// What the broker would say on refusing this publish, which will not be passed on. `None`
    /// if the client asked for no answer.
    fn refuse(&mut self, publish: &Frame) -> Option<Refusal>;

    /// Requests to the broker that end the client's subscriptions. Each reply comes out of
    /// [`Self::next`] as the broker's own notice, and so behind the last delivery.
    fn cancel(&mut self) -> Vec<Bytes> {
        Vec::new()
    }

    /// Lowers the heart-beat interval that the broker proposes, where it proposes one.
    fn lower_heartbeat(&mut self, _to: Duration) {}

    /// The client has a login and a virtual host of its own, or none. The broker's are to take
    /// their place.
    fn log_in_as(&mut self, _broker: &Endpoint) {}

    /// The client speaks TLS to the tap, so any address that it is told must suit that.
    fn expect_tls(&mut self) {}
}

/// Gives the host and port of the tap's that lead to this host and port.
pub type Reroute = Box<dyn Fn(&str, u16) -> Result<(String, u16), String> + Send>;

/// What the decoders of one tap's connections have in common. Its type is their protocol's choice.
#[derive(Default)]
pub struct Memory(OnceLock<Arc<dyn Any + Send + Sync>>);

impl Memory {
    pub fn get<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        self.0.get_or_init(|| Arc::new(T::default())).clone().downcast().unwrap_or_default()
    }
}

/// A broker's answer to a publish that it will not store.
#[derive(Debug, PartialEq, Eq)]
pub struct Refusal {
    pub answer: Frame,
    /// The broker reads no further, and hangs up once it has said this.
    pub hangs_up: bool,
}

pub type Headers = Vec<(Cow<'static, str>, String)>;

/// Who sent a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Client,
    Broker,
}

/// The least that can be dropped without breaking the protocol: a message is one frame here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub bytes: Bytes,
    pub role: Role,
    /// The protocol's own number for a publish, where it counts them.
    pub number: Option<u64>,
    pub facts: Vec<Fact>,
}

impl Frame {
    pub fn new(bytes: Bytes, role: Role) -> Self {
        Self { bytes, role, number: None, facts: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A fault can aim at it.
    Data(FrameKind),
    /// It keeps its place: it overtakes no delayed frame, and no data overtakes it.
    Control,
    /// It may overtake delayed frames, as a heart-beat does.
    Aside,
}

/// What an ack calls a delivery.
pub type Name = (u64, u64);

/// Names a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Transaction {
    /// It ends with its connection, unless it has been committed.
    OfConnection(u64),
    /// Any of the client's connections may add to it, or end it.
    OfClient(u64, u64),
}

/// What a frame means. Numbers are the decoder's own, and unique within the connection. Under
/// [`Lease::Claim`] a subscription's or a delivery's is the same on every connection.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fact {
    /// How often the client expects to hear from the broker. `None` if heart-beats are off.
    Heartbeat(Option<Duration>),
    /// How the connection's later subscriptions hold their deliveries, where the client chooses.
    Lease(Lease),
    Subscribed {
        subscription: u64,
        queue: String,
        window: Option<u32>,
    },
    /// With `auto`, the broker took sending it for an ack.
    Delivered {
        subscription: u64,
        delivery: u64,
        message: Message,
        auto: bool,
    },
    /// A delivery whose body follows in frames of its own, and is not checked.
    Streamed {
        subscription: u64,
        delivery: u64,
        headers: Vec<(String, String)>,
        auto: bool,
    },
    /// A cumulative ack gives one of these for each delivery that it covers. With `answered`, a
    /// [`Fact::Receipt`] is due. With `implied`, the client named only a later delivery.
    Settled {
        delivery: u64,
        how: Settlement,
        answered: bool,
        implied: bool,
        transaction: Option<Transaction>,
    },
    /// The client's library rejected it, as a message that its handler has already been given.
    Suppressed {
        delivery: u64,
    },
    /// The client said that it is still at work, which starts the ack timer again.
    Extended {
        delivery: u64,
    },
    /// The nack that follows asks for this long to pass before the next delivery.
    Deferred {
        delivery: u64,
        by: Duration,
    },
    /// The broker's answer to an ack, with its words if it refused.
    Receipt {
        delivery: u64,
        refusal: Option<String>,
    },
    /// The client asked for the deliveries that have gone unsettled for this long. With `None`
    /// it listed them all, and may pick by a time that it keeps to itself.
    ClaimTried {
        queue: String,
        min_idle_ms: Option<u64>,
    },
    /// The subscription holds this delivery from now on, and was not sent its message.
    Claimed {
        subscription: u64,
        delivery: u64,
    },
    /// The client read one message by its id, which changes nothing on the broker.
    Fetched {
        queue: String,
        delivery: u64,
        message: Message,
    },
    /// The client ran a script on the broker, which may publish or settle unseen.
    Script {
        arguments: Bytes,
    },
    /// The request may turn out to be an ack. A [`Fact::AckOutcome`] is due.
    MayAck {
        delivery: u64,
    },
    AckOutcome {
        delivery: u64,
        applied: bool,
    },
    /// A later connection may try to ack this delivery, by a name that others can share.
    Named {
        delivery: u64,
        name: Name,
    },
    /// An ack of something that this connection does not hold, which the broker takes.
    AckedByName(Name),
    /// The same, which the broker refuses.
    AckedInVain(Name),
    /// An ack of something that the subscription does not hold, to which the broker's silent answer
    /// is to take back all that it does hold.
    StrayAck {
        subscription: u64,
    },
    /// The subscription gets no more deliveries, and may still settle those that it has.
    Cancelled {
        subscription: u64,
    },
    /// The subscription's unsettled deliveries went back to the broker.
    Released {
        subscription: u64,
    },
    /// Precedes a [`Fact::Published`] whose terms are not the default.
    Terms(Terms),
    /// The broker gave this message back to its publisher, since no queue takes it.
    Unroutable(Message),
    /// `queue` may also be an [`exchange_address`](crate::model::forward::exchange_address).
    /// With `confirming`, the client asked to hear whether it was stored.
    Published {
        publish: u64,
        queue: String,
        message: Message,
        confirming: bool,
        transaction: Option<Transaction>,
    },
    Confirmed {
        publish: u64,
        stored: bool,
    },
    /// With `answered`, a [`Fact::Committed`] is due.
    Commit {
        transaction: Transaction,
        answered: bool,
    },
    /// The broker's answer to a commit, with its words if it refused.
    Committed {
        transaction: Transaction,
        refusal: Option<String>,
    },
    /// With `returns`, what it settled goes back to the broker. Otherwise it is unsettled again.
    Rollback {
        transaction: Transaction,
        returns: bool,
    },
    /// The broker's words on something that it would not do.
    Complaint(String),
    /// The broker's words on a queue that the client declared otherwise than it already is.
    Clash(String),
    /// The client asked for a queue, an exchange or a binding.
    Declared(Box<Declaration>),
    Group(GroupFact),
    /// The client said goodbye.
    Goodbye,
    /// The broker answered that, so all that the client sent before has arrived.
    GoodbyeAnswered,
    /// The broker is closing the connection, with these words.
    HungUp(String),
}

impl Fact {
    /// What to put before a publish on these terms.
    pub fn terms(terms: Terms) -> Option<Self> {
        (terms != Terms::default()).then_some(Self::Terms(terms))
    }

    /// A settlement that takes effect at once, and has no reply.
    pub fn settled(delivery: u64, how: Settlement) -> Self {
        Self::Settled { delivery, how, answered: false, implied: false, transaction: None }
    }
}

/// A message as the tap reads it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub headers: Vec<(String, String)>,
    pub body: Bytes,
}

impl Message {
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(key, _)| key == name);
        found.map(|(_, value)| value.as_str())
    }

    /// Artemis and ActiveMQ each take a delay, or a time, under names of their own.
    pub fn terms(&self, is_persistent: bool) -> Terms {
        let first = |names: [&str; 2]| names.into_iter().find_map(|name| self.header(name));
        let delay =
            first(["AMQ_SCHEDULED_DELAY", "_AMQ_SCHED_DELAY"]).and_then(|it| it.parse().ok());
        let time = first(["AMQ_SCHEDULED_TIME", "_AMQ_SCHED_DELIVERY"]);
        Terms { is_transient: !is_persistent, delay_ms: delay.or(time.map(|_| u64::MAX)) }
    }
}

/// Checks that every decoder's tests share.
#[cfg(test)]
pub mod testing {
    use proptest::{
        collection::vec,
        prelude::any,
        test_runner::{Config, RngSeed, TestRunner},
    };

    use super::*;
    use crate::broker::Protocol;

    pub type Conversation = [(Side, Vec<u8>)];

    /// Decodes and passes a conversation, fed in pieces of these sizes, over and over.
    pub fn decode(
        decoder: &mut dyn Decoder,
        conversation: &Conversation,
        sizes: &[usize],
    ) -> Result<Vec<Frame>, String> {
        let (mut frames, mut sizes) = (Vec::new(), sizes.iter().cycle());
        let mut buffers = [BytesMut::new(), BytesMut::new()];
        for (from, bytes) in conversation {
            let (buffer, mut rest) = (&mut buffers[*from as usize], &bytes[..]);
            while !rest.is_empty() {
                let piece;
                (piece, rest) = rest.split_at(rest.len().min(*sizes.next().unwrap()));
                buffer.extend_from_slice(piece);
                while let Some(frame) = decoder.next(*from, buffer)? {
                    decoder.passed(*from, &frame);
                    frames.push(frame);
                }
            }
        }
        Ok(frames)
    }

    pub fn facts(protocol: &Protocol, conversation: &Conversation) -> Vec<Fact> {
        let frames = decode(&mut *(protocol.decoder)(true), conversation, &[usize::MAX]);
        frames.unwrap().into_iter().flat_map(|frame| frame.facts).collect()
    }

    /// Adding a header to a publish changes nothing else that can be read from it.
    pub fn adds_headers(protocol: &Protocol, conversation: &Conversation) {
        let published = |conversation: &Conversation| -> Vec<Message> {
            let message = |fact| match fact {
                Fact::Published { message, .. } => Some(message),
                _ => None,
            };
            facts(protocol, conversation).into_iter().filter_map(message).collect()
        };
        let label = |conversation: &Conversation, value: &str| {
            let mut decoder = (protocol.decoder)(true);
            let headers = vec![vec![("added".into(), value.to_owned())]; 8];
            let turn = |turn: &(Side, Vec<u8>)| {
                let frames = decode(&mut *decoder, std::slice::from_ref(turn), &[usize::MAX]);
                let bytes = frames.unwrap().into_iter().flat_map(|frame| match frame.role {
                    Role::Data(FrameKind::Publishes) => {
                        decoder.with_headers(&frame.bytes, &headers).unwrap()
                    }
                    _ => frame.bytes,
                });
                (turn.0, bytes.collect())
            };
            conversation.iter().map(turn).collect::<Vec<_>>()
        };
        let mut twice = published(&label(&label(conversation, "old"), "new"));
        assert!(!twice.is_empty());
        for message in &mut twice {
            assert_eq!(message.header("added"), Some("new"));
            message.headers.retain(|(name, _)| name != "added");
        }
        assert_eq!(twice, published(conversation));
    }

    /// Cuts, repeats, swaps and overwrites parts of a conversation. Whatever comes of it, a
    /// decoder neither panics nor yields frames without using bytes up.
    fn survives_mutation(protocol: &Protocol, conversation: &Conversation) {
        const EXTREMES: [&[u8]; 5] = [&[0; 8], &[0xff; 8], &[0x7f; 4], b"\n\n", b"9999999999"];
        for seed in 0..3000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut turns = conversation.to_vec();
            for _ in 0..random.usize(1..5) {
                let [one, other] = [(); 2].map(|()| random.usize(..turns.len()));
                let (donor, bytes) = (turns[other].clone(), &mut turns[one].1);
                let start = random.usize(..=bytes.len());
                let extreme = EXTREMES[random.usize(..EXTREMES.len())];
                let end = bytes.len().min(start + random.usize(..=extreme.len()));
                match random.u8(..6) {
                    0 => drop(bytes.drain(start..end)),
                    1 => drop(bytes.splice(start..start, donor.1)),
                    2 => bytes[start..end].copy_from_slice(&extreme[..end - start]),
                    3 => turns.insert(one, donor),
                    4 => turns.swap(one, other),
                    _ => turns[one].0 = donor.0,
                }
            }
            let survived = std::panic::catch_unwind(|| exhaust(protocol, &turns, seed % 2 == 0));
            assert!(survived.is_ok(), "seed {seed}");
        }
    }

    fn exhaust(protocol: &Protocol, conversation: &Conversation, itemised: bool) {
        let mut decoder = (protocol.decoder)(true);
        if itemised {
            decoder.itemise();
            decoder.prove_acks();
            decoder.lower_heartbeat(Duration::from_secs(1));
        }
        let (mut buffers, mut credit) = ([BytesMut::new(), BytesMut::new()], 0);
        for (from, bytes) in conversation {
            buffers[*from as usize].extend_from_slice(bytes);
            credit += bytes.len();
            while let Ok(Some(frame)) = decoder.next(*from, &mut buffers[*from as usize]) {
                credit = credit.checked_sub(1).expect("more frames than bytes");
                decoder.passed(*from, &frame);
                if frame.role == Role::Data(FrameKind::Publishes) {
                    decoder.with_headers(&frame.bytes, &[vec![("a".into(), "b".into())]]);
                    if itemised {
                        decoder.refuse(&frame);
                        decoder.cancel();
                    }
                }
            }
        }
    }

    /// Any split gives the same frames, which add up to the input; any damage causes no panic.
    pub fn survives_splits_and_damage(protocol: &Protocol, conversation: &Conversation) {
        let run = |conversation: &Conversation, sizes: &[usize]| {
            decode(&mut *(protocol.decoder)(true), conversation, sizes)
        };
        let whole = run(conversation, &[usize::MAX]).unwrap();
        let output: Vec<u8> = whole.iter().flat_map(|frame| frame.bytes.to_vec()).collect();
        let input: Vec<u8> = conversation.iter().flat_map(|(_, bytes)| bytes.clone()).collect();
        assert_eq!(output, input);

        let config =
            Config { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() };
        let damage = vec(any::<(usize, usize, u8)>(), 1..12);
        let cases = (vec(1..40_usize, 1..20), damage, vec(any::<u8>(), 0..200));
        let outcome = TestRunner::new(config).run(&cases, |(sizes, damage, noise)| {
            assert_eq!(run(conversation, &sizes).as_ref(), Ok(&whole));
            let mut damaged = conversation.to_vec();
            for (turn, offset, byte) in damage {
                let bytes = &mut damaged[turn % conversation.len()].1;
                let offset = offset % bytes.len();
                bytes[offset] = byte;
            }
            assert_eq!(run(&damaged, &sizes).ok(), run(&damaged, &[usize::MAX]).ok());
            for from in [Side::Client, Side::Broker] {
                let _ = run(&[conversation, &[(from, noise.clone())]].concat(), &sizes);
            }
            Ok(())
        });
        outcome.unwrap();
        survives_mutation(protocol, conversation);
    }
}
