//! One direction of a connection, without its I/O: bytes in, frames judged and held, bytes out.

use std::{collections::VecDeque, time::Duration};

use bytes::{Buf, BytesMut};
use tokio::time::Instant;

use super::rule::{Conditions, FrameAction, Rules};
use crate::broker::decoder::{Frame, Role};

/// Beyond this much held back, the lane stops reading and the sender feels it.
const MAX_HELD_BYTES: usize = 16 << 20;
pub const CHUNK_BYTES: usize = 64 << 10;
/// A throttled lane writes this many times a second.
const WRITES_PER_SECOND: u64 = 50;

pub struct Lane {
    pub inbox: BytesMut,
    /// Nothing more will be read from the sender.
    pub ended: bool,
    /// A frame that the watch will not let in yet.
    pub waiting: Option<Frame>,
    /// Delayed frames, and those that must stay behind them, each with the time it is due.
    picked: VecDeque<(Instant, Frame)>,
    picked_controls: usize,
    /// Frames on the link, each with the time it set out.
    travelling: VecDeque<(Instant, Frame)>,
    held_bytes: usize,
    outbox: BytesMut,
    throttled_until: Instant,
}

impl Lane {
    pub fn new() -> Self {
        Self {
            inbox: BytesMut::new(),
            ended: false,
            waiting: None,
            picked: VecDeque::new(),
            picked_controls: 0,
            travelling: VecDeque::new(),
            held_bytes: 0,
            outbox: BytesMut::new(),
            throttled_until: Instant::now(),
        }
    }

    pub fn has_room(&self) -> bool {
        self.waiting.is_none() && self.held_bytes < MAX_HELD_BYTES
    }

    pub fn is_drained(&self) -> bool {
        self.waiting.is_none() && self.held_bytes == 0 && self.outbox.is_empty()
    }

    /// Holds the frame back, or sends it on its way. Gives it back if it is to be dropped.
    pub fn admit(&mut self, frame: Frame, rules: &Rules, now: Instant) -> Option<Frame> {
        let in_line = match frame.role {
            Role::Aside => false,
            Role::Control => !self.picked.is_empty(),
            Role::Data(_) => self.picked_controls > 0,
        };
        let due = match rules.decide(frame.role) {
            Some(FrameAction::Drop) => return Some(frame),
            Some(FrameAction::Delay(by)) => Some(now + by),
            None => in_line.then_some(now),
        };
        self.held_bytes += frame.bytes.len();
        match due {
            Some(due) => {
                self.picked_controls += usize::from(frame.role == Role::Control);
                self.picked.push_back((due, frame));
            }
            None => self.travelling.push_back((now, frame)),
        }
        None
    }

    /// Moves what is due towards the outbox, and says when there will be more to do.
    pub fn advance(
        &mut self,
        mut passing: impl FnMut(&Frame) -> Result<(), String>,
        conditions: &Conditions,
        now: Instant,
    ) -> Result<Option<Instant>, String> {
        while self.picked.front().is_some_and(|(due, _)| *due <= now || !conditions.delays_frames)
            && let Some((_, frame)) = self.picked.pop_front()
        {
            self.picked_controls -= usize::from(frame.role == Role::Control);
            self.travelling.push_back((now, frame));
        }
        let arrival = |(left, _): &(Instant, Frame)| *left + conditions.delay;
        while self.outbox.len() < CHUNK_BYTES
            && self.travelling.front().is_some_and(|first| arrival(first) <= now)
            && let Some((_, frame)) = self.travelling.pop_front()
        {
            self.held_bytes -= frame.bytes.len();
            passing(&frame)?;
            self.outbox.extend_from_slice(&frame.bytes);
        }
        let throttle = conditions.bytes_per_second.map(|_| self.throttled_until);
        let times = [
            self.picked.front().map(|first| first.0),
            self.travelling.front().map(arrival),
            throttle,
        ];
        Ok(times.into_iter().flatten().filter(|time| *time > now).min())
    }

    pub fn writable(&self, conditions: &Conditions, now: Instant) -> &[u8] {
        let allowed = match conditions.bytes_per_second {
            None => usize::MAX,
            Some(_) if now < self.throttled_until => 0,
            Some(rate) => usize::try_from(rate.div_ceil(WRITES_PER_SECOND)).unwrap_or(usize::MAX),
        };
        &self.outbox[..self.outbox.len().min(allowed)]
    }

    pub fn wrote(&mut self, bytes: usize, conditions: &Conditions, now: Instant) {
        self.outbox.advance(bytes);
        if let Some(rate) = conditions.bytes_per_second.filter(|_| bytes > 0) {
            self.throttled_until = now + Duration::from_secs_f64(bytes as f64 / rate as f64);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        broker::decoder::Side,
        model::link::{Direction, FrameKind},
        tap::{Rule, rule::Active},
    };

    const SECOND: Duration = Duration::from_secs(1);

    /// A lane fed with frames of one letter: acks, control frames, heart-beats and publishes.
    fn fed(letters: &str, rule: Rule, now: Instant) -> (Lane, Rules) {
        let (mut lane, rules) = (Lane::new(), Rules(vec![Active::new(rule, 1)]));
        for letter in letters.bytes() {
            let role = match letter {
                b'a' => Role::Data(FrameKind::Acks),
                b'c' => Role::Control,
                b'h' => Role::Aside,
                _ => Role::Data(FrameKind::Publishes),
            };
            lane.admit(Frame::new(vec![letter].into(), role), &rules, now);
        }
        (lane, rules)
    }

    fn output(lane: &mut Lane, rules: &Rules, now: Instant) -> String {
        let conditions = rules.conditions(Side::Client);
        lane.advance(|_| Ok(()), &conditions, now).unwrap();
        let written = String::from_utf8(lane.writable(&conditions, now).to_vec()).unwrap();
        lane.wrote(written.len(), &conditions, now);
        written
    }

    fn acks(action: FrameAction, every: u32, limit: Option<u64>) -> Rule {
        Rule::Frames { kind: FrameKind::Acks, action, every, limit }
    }

    #[test]
    fn every_nth_frame_is_dropped_up_to_the_limit() {
        let now = Instant::now();
        let (mut lane, rules) = fed("apapapapapap", acks(FrameAction::Drop, 2, Some(2)), now);
        assert_eq!(output(&mut lane, &rules, now), "appappapap");
    }

    #[test]
    fn data_and_heartbeats_overtake_a_delayed_frame_but_nothing_loses_its_place_at_a_control() {
        let now = Instant::now();
        let (mut lane, rules) = fed("apcph", acks(FrameAction::Delay(SECOND), 1, None), now);
        assert_eq!(output(&mut lane, &rules, now), "ph");
        assert_eq!(output(&mut lane, &rules, now + SECOND), "acp");
    }

    #[test]
    fn healing_releases_what_was_held() {
        let link = Rule::Delay { direction: Direction::ToBroker, by: SECOND };
        for rule in [link, acks(FrameAction::Delay(SECOND), 1, None)] {
            let now = Instant::now();
            let (mut lane, rules) = fed("ac", rule, now);
            assert_eq!(output(&mut lane, &rules, now), "");
            assert_eq!(output(&mut lane, &Rules::default(), now), "ac");
            assert!(lane.is_drained());
        }
    }
}
