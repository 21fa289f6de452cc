//! The lines of the six events that every message has. They are nearly all of a history, and are
//! read and written here several times faster than by serde, which does the rest.

use crate::model::event::{Event, Record};

/// Appends the record's line, unless it is of another kind.
pub fn write(Record(at_us, event): &Record, out: &mut Vec<u8>) -> Option<()> {
    let (opening, numbers, lag_us): (&str, [u32; 3], _) = match *event {
        Event::Published(it, lag_us) => (r#",{"published":[["#, it.into(), Some(lag_us)),
        Event::Accepted(it) => (r#",{"accepted":["#, it.into(), None),
        Event::Delivered(it) => (r#",{"delivered":["#, it.into(), None),
        Event::Executed(it) => (r#",{"executed":["#, it.into(), None),
        Event::Acked(it) => (r#",{"acked":["#, it.into(), None),
        Event::AckReceipted(it) => (r#",{"ack_receipted":["#, it.into(), None),
        _ => return None,
    };
    let mut put = |before: &str, number: u64| {
        out.extend_from_slice(before.as_bytes());
        out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    };
    put("[", *at_us);
    put(opening, numbers[0].into());
    put(",", numbers[1].into());
    put(",", numbers[2].into());
    lag_us.into_iter().for_each(|lag_us| put("],", lag_us));
    out.extend_from_slice(b"]}]\n");
    Some(())
}

/// The record that `bytes` begins with and the length of its line, if it is as `write` leaves it.
#[inline]
pub fn read(bytes: &[u8]) -> Option<(Record, usize)> {
    let mut rest = Cursor(bytes);
    let at_us = rest.number_after(b"[")?;
    let event = if let Some(it) = rest.triple_after(br#",{"published":[["#) {
        Event::Published(it.into(), rest.number_after(b"],")?)
    } else if let Some(it) = rest.triple_after(br#",{"accepted":["#) {
        Event::Accepted(it.into())
    } else if let Some(it) = rest.triple_after(br#",{"delivered":["#) {
        Event::Delivered(it.into())
    } else if let Some(it) = rest.triple_after(br#",{"executed":["#) {
        Event::Executed(it.into())
    } else if let Some(it) = rest.triple_after(br#",{"acked":["#) {
        Event::Acked(it.into())
    } else {
        Event::AckReceipted(rest.triple_after(br#",{"ack_receipted":["#)?.into())
    };
    let after = rest.after(b"]}]\n")?;
    Some((Record(at_us, event), bytes.len() - after.len()))
}

/// What is left of a line. It moves only past what has been read whole.
#[derive(Clone, Copy)]
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    /// With its length known, the comparison needs no call.
    #[inline(always)]
    fn after<const N: usize>(self, text: &[u8; N]) -> Option<&'a [u8]> {
        let (start, rest) = self.0.split_first_chunk()?;
        (start == text).then_some(rest)
    }

    #[inline(always)]
    fn number_after<const N: usize>(&mut self, before: &[u8; N]) -> Option<u64> {
        const MOST_DIGITS: usize = u64::MAX.ilog10() as usize;
        let rest = self.after(before)?;
        let (mut number, mut digits) = (0, 0);
        while let Some(digit @ b'0'..=b'9') = rest.get(digits).filter(|_| digits < MOST_DIGITS) {
            (number, digits) = (number * 10 + u64::from(digit - b'0'), digits + 1);
        }
        (digits == 1 || digits > 1 && rest[0] != b'0').then_some(())?;
        self.0 = &rest[digits..];
        Some(number)
    }

    #[inline(always)]
    fn triple_after<const N: usize>(&mut self, before: &[u8; N]) -> Option<[u32; 3]> {
        let mut rest = *self;
        let [a, b, c] =
            [rest.number_after(before)?, rest.number_after(b",")?, rest.number_after(b",")?];
        let triple = [a.try_into().ok()?, b.try_into().ok()?, c.try_into().ok()?];
        *self = rest;
        Some(triple)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn serde_agrees_on_each_line_and_on_each_damaged_one() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let triple = [(); 3].map(|()| rng.u32(..) >> rng.u8(..32));
            let event = match rng.u8(..6) {
                0 => Event::Published(triple.into(), rng.u64(..) >> rng.u8(1..64)),
                1 => Event::Accepted(triple.into()),
                2 => Event::Delivered(triple.into()),
                3 => Event::Executed(triple.into()),
                4 => Event::Acked(triple.into()),
                _ => Event::AckReceipted(triple.into()),
            };
            let (record, mut line) = (Record(rng.u64(..) >> rng.u8(1..64), event), Vec::new());
            write(&record, &mut line).unwrap();
            assert_eq!(line, (serde_json::to_string(&record).unwrap() + "\n").as_bytes());
            assert_eq!(read(&line), Some((record, line.len())));

            let (place, byte) = (rng.usize(..line.len()), *rng.choice(b"09,]a").unwrap());
            line.splice(place..place + rng.usize(..2), [byte]);
            if let Some((record, length)) = read(&line) {
                assert_eq!(serde_json::from_slice::<Record>(&line[..length]).unwrap(), record);
            }
        }
    }
}
