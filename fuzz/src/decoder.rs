//! The tap's decoders, with both sides of a connection.

#![no_main]

use ackcheck::broker::{
    decoder::{Fact, Side},
    observed::{Recognition, recognise},
};
use ackcheck_fuzz::Conversation;
use bytes::BytesMut;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(Conversation { protocol, itemised, turns }) = Conversation::read(bytes) else {
        return;
    };
    let first = turns.iter().find(|(from, _)| *from == Side::Client).map(|(_, said)| *said);
    let mut decoder = match recognise(protocol, first.unwrap_or_default()) {
        Ok(Recognition::Other(decoder)) => decoder,
        _ => (protocol.decoder)(true),
    };
    if itemised {
        decoder.itemise();
        decoder.prove_acks();
    }
    let mut pending = [BytesMut::new(), BytesMut::new()];
    for (from, said) in turns {
        pending[from as usize].extend_from_slice(said);
        while let Ok(Some(frame)) = decoder.next(from, &mut pending[from as usize]) {
            if frame.facts.iter().any(|fact| matches!(fact, Fact::Published { .. })) {
                decoder.with_headers(&frame.bytes, &[vec![("label".into(), "1".into())]]);
                if itemised {
                    decoder.refuse(&frame);
                }
            }
            decoder.passed(from, &frame);
        }
    }
});
