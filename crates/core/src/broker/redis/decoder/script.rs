//! Acks inside a script, which are not on the wire. Behind a script that is given entries' ids, the
//! tap asks which of them are still pending.

use bytes::Bytes;

use super::{delivery_number, request::Request};
use crate::broker::{
    decoder::{Fact, Frame, Role},
    redis::{entry::EntryId, resp},
};

const MOST_QUESTIONS: usize = 10_000;

/// For each key and each id, in how many groups the entry is pending. A worker's group is the only
/// one that is read from.
const PENDING: &str = "local counts = {}
for _, key in ipairs(KEYS) do
  local groups = redis.pcall('XINFO', 'GROUPS', key)
  for _, id in ipairs(ARGV) do
    local count = 0
    for _, group in ipairs(groups) do
      count = count + #redis.call('XPENDING', key, group[2], id, id, 1)
    end
    counts[#counts + 1] = count
  end
end
return counts";

/// For `EVAL`, `EVALSHA` and `FCALL`. With `may_ask`, the question is to follow it.
pub fn request(arguments: &[Bytes], may_ask: bool) -> Request {
    let given = arguments.get(3..).unwrap_or_default();
    let mut request = Request::default();
    request.facts.push(Fact::Script { arguments: given.join(&b'\n').into() });
    let count = arguments.get(2).and_then(|count| str::from_utf8(count).ok()?.parse().ok());
    let Some((keys, rest)) = count.and_then(|count| given.split_at_checked(count)) else {
        return request;
    };
    let ids = Vec::from_iter(rest.iter().filter_map(|it| Some((EntryId::parse(it)?, it))));
    if may_ask && (1..=MOST_QUESTIONS).contains(&(keys.len() * ids.len())) {
        let pairs = keys.iter().flat_map(|key| ids.iter().map(move |(id, _)| (key, *id)));
        let deliveries = Vec::from_iter(pairs.map(|(key, id)| delivery_number(key, id)));
        request.facts.extend(deliveries.iter().map(|&delivery| Fact::MayAck { delivery }));
        let head = ["EVAL".into(), PENDING.into(), arguments[2].clone()];
        let all = head.iter().chain(keys).chain(ids.iter().map(|(_, text)| *text));
        let question = Frame::new(resp::command(&Vec::from_iter(all)), Role::Control);
        request.question = Some((question, deliveries));
    }
    request
}
