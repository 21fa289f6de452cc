//! Wording shared by every output.

/// Spells out control characters, so that text from users or brokers cannot drive a terminal.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unprintable(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

/// A control character, or one that reorders the text around it.
pub fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A whole number with thousands separators.
pub fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// A number with its noun: "1 ack", "2,000 acks".
pub fn counted(number: u64, noun: &str) -> String {
    match (number, noun.strip_suffix('y')) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) if !stem.ends_with(['a', 'e', 'o']) => {
            format!("{} {stem}ies", grouped(number))
        }
        _ => format!("{} {noun}s", grouped(number)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable("é\x1b[2J\n"), "é\\u{1b}[2J\\n");
    }

    #[test]
    fn nouns_agree_with_their_number() {
        assert_eq!(counted(1, "delivery"), "1 delivery");
        assert_eq!(counted(2000, "delivery"), "2,000 deliveries");
        assert_eq!(counted(0, "key"), "0 keys");
    }
}
