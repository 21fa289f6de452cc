//! The opening exchange, in which each side offers options and both then use what they share.

use std::time::Duration;

use bytes::{Buf, Bytes};

use super::codec::{LONG_VALUE, map, write_map};
use crate::broker::observed::wire::{Fields, Parsed, replaced, with_length};

/// The tap takes these out of each offer. With the cache a command refers to earlier ones, so none
/// could be dropped or refused. The other two only make it shorter.
const DECLINED: [&str; 3] = ["CacheEnabled", "TightEncodingEnabled", "SizePrefixDisabled"];
const BOOLEAN: u8 = 1;
/// A peer sends this many heart-beats in the time for which it allows silence.
const BEATS: u32 = 3;

/// What the offers so far have in common.
pub struct Format {
    pub version: i32,
    pub has_stack_traces: bool,
    /// How long either side lets the other be silent. Zero is for ever.
    silence_ms: i64,
}

impl Default for Format {
    fn default() -> Self {
        Self { version: i32::MAX, has_stack_traces: true, silence_ms: u32::MAX.into() }
    }
}

impl Format {
    pub fn lower_heartbeat(&mut self, to: Duration) {
        self.silence_ms = self.silence_ms.min((to * BEATS).as_millis() as i64);
    }

    /// Silence is noticed only at a check, of which there is one in each such span.
    pub fn heartbeat(&self) -> Option<Duration> {
        u64::try_from(self.silence_ms).ok().filter(|ms| *ms > 0).map(Duration::from_millis)
    }

    /// Takes note of a WireFormatInfo, and gives the one to pass on.
    pub fn offered(&mut self, command: &Bytes) -> Parsed<Bytes> {
        let mut rest = command.clone();
        let (_length_type_magic, version) = (rest.cut(13)?, rest.try_get_i32()?);
        self.version = self.version.min(version);
        let (_, field) = (rest.flag()?, rest.span(Fields::long_bytes)?);
        let (mut options, mut has_stack_traces) = (map(&mut field.slice(4..), 0)?, false);
        let mut silence_ms = 0;
        for option in &mut options {
            match (&*option.name, &*option.value) {
                (name, _) if DECLINED.contains(&name) => option.value = vec![BOOLEAN, 0].into(),
                ("StackTraceEnabled", [BOOLEAN, is_on]) => has_stack_traces = *is_on != 0,
                ("MaxInactivityDuration", &[LONG_VALUE, ref value @ ..]) => {
                    silence_ms = self.silence_ms.min({ value }.try_get_i64()?);
                    option.value = [&[LONG_VALUE], &silence_ms.to_be_bytes()[..]].concat().into();
                }
                _ => {}
            }
        }
        self.has_stack_traces &= has_stack_traces;
        self.silence_ms = silence_ms;
        Ok(replaced(command, &field, &rest, &with_length(&[&write_map(&options)])))
    }
}
