//! Messages that wait to be published, and the window that lets them out.

use std::{collections::VecDeque, ops::Range, time::Duration};

use tokio::time::Instant;

use super::connection::{Connection, Letter};
use crate::model::identity::MessageId;

/// With large bodies, this closes the window before the count does.
const WINDOW_BYTES: usize = 16 << 20;
/// The pause after the broker refuses a publish.
pub const BACKOFF: Duration = Duration::from_millis(250);

pub struct Outbox {
    /// Runs of messages, each with the job that waits for them.
    waiting: VecDeque<(Range<MessageId>, u64)>,
    /// Refused or unanswered. They go first, in order.
    again: VecDeque<Letter>,
    pub resumes_at: Option<Instant>,
    window: u32,
    confirm: bool,
    persistent: bool,
}

impl Outbox {
    pub fn new(window: u32, confirm: bool, persistent: bool) -> Self {
        let (waiting, again) = Default::default();
        Self { waiting, again, resumes_at: None, window, confirm, persistent }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.again.is_empty()
    }

    pub fn push(&mut self, messages: Range<MessageId>, owner: u64) {
        match self.waiting.back_mut() {
            _ if messages.is_empty() => {}
            Some((last, same)) if *same == owner && last.end == messages.start => {
                last.end = messages.end
            }
            _ => self.waiting.push_back((messages, owner)),
        }
    }

    pub fn repeat(&mut self, letters: Vec<Letter>) {
        self.again.extend(letters);
    }

    pub fn bounce(&mut self, letter: Letter) {
        self.again.push_back(letter);
        self.resumes_at.get_or_insert_with(|| Instant::now() + BACKOFF);
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.window, self.confirm, self.persistent);
    }

    fn pop(&mut self) -> Option<Letter> {
        self.again.pop_front().or_else(|| {
            let (messages, owner) = self.waiting.front_mut()?;
            let letter = Letter { message: messages.next()?, owner: *owner };
            if messages.start == messages.end {
                self.waiting.pop_front();
            }
            Some(letter)
        })
    }

    /// Publishes while the window has room. Gives the letters that count as stored at once,
    /// because no confirm is asked for.
    pub fn send(
        &mut self,
        connection: &mut Connection,
        lag_us: impl Fn(MessageId) -> u64,
    ) -> Vec<Letter> {
        self.resumes_at.take_if(|at| *at <= Instant::now());
        let mut assumed = Vec::new();
        while self.resumes_at.is_none()
            && connection.unanswered.0 < self.window
            && connection.unanswered.1 < WINDOW_BYTES
            && let Some(letter) = self.pop()
        {
            connection.publish(letter, self.confirm, self.persistent, lag_us(letter.message));
            assumed.extend((!self.confirm).then_some(letter));
        }
        assumed
    }
}
