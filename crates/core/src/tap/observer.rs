//! What a tap tells of a client that is not ours, and what it asks.

use crate::broker::decoder::{Fact, Headers, Side};

/// Follows every connection of one tap.
pub trait ObserverFactory: Send + Sync {
    /// A connection has been carried through to the broker. With `None` it is reset.
    fn connected(&self) -> Option<Box<dyn ConnectionObserver>>;
    /// The broker could not be reached, or the client's bytes could not be read.
    fn failed(&self, why: &str);
    /// A client began a TLS handshake, and did not finish it.
    fn handshake_failed(&self, _why: &str) {}
}

/// What becomes of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passage {
    Pass,
    /// It waits, with all behind it in its direction.
    Hold,
    /// For a publish that awaits a confirm, outside a transaction. It counts as sent but never
    /// reaches the broker, and the client gets the broker's way of refusing it.
    Refuse,
}

/// Follows one connection, and is dropped when that ends.
pub trait ConnectionObserver: Send {
    /// Asked of each frame of either side, before [`Self::sent`] or [`Self::received`]. Only a
    /// frame that is held is asked about again, at the latest after [`Tap::wake`](super::Tap::wake).
    fn judge(&mut self, from: Side, facts: &[Fact]) -> Passage;

    /// The client sent a frame, which a rule may yet drop. The answer is empty, or has headers to
    /// add to each message that the frame publishes.
    fn sent(&mut self, facts: Vec<Fact>) -> Vec<Headers>;

    /// A frame is about to be written to the client. An error resets the connection instead.
    fn received(&mut self, facts: &[Fact]) -> Result<(), String>;

    /// A frame cannot be decoded, so the connection is about to be reset.
    fn unreadable(&mut self, _from: Side, _why: &str) {}

    /// The broker hung up by itself. A connection that the tap cuts ends without this.
    fn hung_up(&mut self);
}
