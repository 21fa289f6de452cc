//! Tells a handler's effects apart.

use crate::model::event::EffectId;

const SEPARATORS: [char; 3] = ['/', '.', ' '];
/// A word with this many digits is an id, a time or a nonce. Fewer are a version or a position.
const ID_DIGITS: usize = 4;
/// The same for a word with one digit that is this long.
const ID_LENGTH: usize = 16;

/// `name` is a call's method and path, or a publish's destination. Ids in it make no difference:
/// a call that is repeated with a fresh one is still repeated.
pub fn effect_name(name: &str) -> String {
    let pieces = name.split_inclusive(SEPARATORS).flat_map(|piece| {
        let word = piece.trim_end_matches(SEPARATORS);
        let digits = word.bytes().filter(u8::is_ascii_digit).count();
        let is_id = digits >= ID_DIGITS || digits > 0 && word.len() >= ID_LENGTH;
        [if is_id { "*" } else { word }, &piece[word.len()..]]
    });
    pieces.collect()
}

pub fn effect_of(name: &str) -> EffectId {
    crc32fast::hash(effect_name(name).as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_make_no_difference_and_all_else_does() {
        let same = |one, other| effect_of(one) == effect_of(other);
        assert!(same("PUT /pay/1798900000", "PUT /pay/0b6f4c1e-aaaa-4aaa-baaa-cccccccccccc"));
        assert_eq!(effect_name("PUT /v1/pay/17989/ok"), "PUT /v1/pay/*/ok");
        assert!(same("order.1001.paid", "order.1002.paid"));
        assert!(!same("POST /charge", "GET /charge"));
        assert!(!same("POST /charge", "POST /notify"));
        assert!(!same("POST /v1/items/1", "POST /v1/items/2"));
    }
}
