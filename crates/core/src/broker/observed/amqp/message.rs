//! The sections of an AMQP 1.0 message. Those that the tap does not change pass byte for byte.

use bytes::Bytes;
use serde_amqp::descriptor::Descriptor;

use super::{
    encoding::{content, decode, elements, value, write_map, write_string},
    framing::joined,
};
use crate::{
    broker::{
        decoder::{Headers, Message},
        observed::wire::{Fields, Parsed, Unreadable},
    },
    model::forward::Terms,
};

/// In the order in which a message has them. Their codes count up from that of the first.
const SECTIONS: [&str; 9] = [
    "amqp:header:list",
    "amqp:delivery-annotations:map",
    "amqp:message-annotations:map",
    "amqp:properties:list",
    "amqp:application-properties:map",
    "amqp:data:binary",
    "amqp:amqp-sequence:list",
    "amqp:amqp-value:*",
    "amqp:footer:map",
];
const HEADER: u8 = 0x70;
const ANNOTATIONS: u8 = 0x72;
const PROPERTIES: u8 = 0x73;
const APPLICATION_PROPERTIES: u8 = 0x74;
const FOOTER: u8 = 0x78;
/// The place of `to` among the properties.
const TO: usize = 2;

struct Section {
    code: u8,
    whole: Bytes,
    /// Without its descriptor.
    value: Bytes,
}

pub struct Sections(Vec<Section>);

fn text(value: &Bytes) -> Option<String> {
    Some(String::from_utf8_lossy(&content(value)?).into_owned())
}

impl Sections {
    pub fn read(mut payload: Bytes) -> Parsed<Self> {
        let mut sections = Vec::new();
        while !payload.is_empty() {
            let whole = value(&mut payload)?;
            let mut rest = whole.clone();
            let code = match decode(&rest.span(|it| it.cut(1).and_then(|_| value(it)))?)? {
                Descriptor::Code(code) => u8::try_from(code).ok(),
                Descriptor::Name(name) => {
                    (HEADER..).zip(SECTIONS).find(|it| it.1 == name.as_str()).map(|it| it.0)
                }
            };
            sections.push(Section { code: code.ok_or(Unreadable::Malformed)?, whole, value: rest });
        }
        Ok(Self(sections))
    }

    fn elements(&self, code: u8) -> Parsed<Vec<Bytes>> {
        self.0.iter().find(|it| it.code == code).map_or(Ok(Vec::new()), |it| elements(&it.value))
    }

    pub fn body(&self) -> impl Iterator<Item = &Bytes> {
        let is_body = |it: &&Section| it.code > APPLICATION_PROPERTIES && it.code < FOOTER;
        self.0.iter().filter(is_body).map(|it| &it.value)
    }

    /// Where it is to go, if its link does not say.
    pub fn to(&self) -> Option<String> {
        text(self.elements(PROPERTIES).ok()?.get(TO)?)
    }

    pub fn terms(&self) -> Parsed<Terms> {
        let durable = self.elements(HEADER)?.first().and_then(|it| decode(it).ok());
        let annotations = self.elements(ANNOTATIONS)?;
        let annotation = |wanted: &str| {
            let mut pairs = annotations.as_chunks().0.iter();
            pairs.find(|[name, _]| text(name).as_deref() == Some(wanted)).map(|[_, value]| value)
        };
        let delay = annotation("x-opt-delivery-delay").and_then(|it| decode::<i64>(it).ok());
        let time = annotation("x-opt-delivery-time").map(|_| u64::MAX);
        let delay_ms = delay.and_then(|ms| ms.try_into().ok()).or(time);
        Ok(Terms { is_transient: durable != Some(true), delay_ms })
    }

    /// A body that is a map or a list stays encoded, and its strings can still be found in it.
    pub fn message(&self) -> Parsed<Message> {
        let properties = self.elements(APPLICATION_PROPERTIES)?;
        let pairs = properties.as_chunks().0.iter();
        let headers = pairs.filter_map(|[name, value]| text(name).zip(text(value))).collect();
        let parts = Vec::from_iter(self.body().map(|it| content(it).unwrap_or_else(|| it.clone())));
        let body = joined(&parts);
        Ok(Message { headers, body })
    }

    pub fn with_headers(&self, headers: &Headers) -> Parsed<Bytes> {
        let old = self.elements(APPLICATION_PROPERTIES)?;
        let is_kept = |name| text(name).is_none_or(|name| headers.iter().all(|it| it.0 != name));
        let kept = old.as_chunks().0.iter().filter(|[name, _]| is_kept(name)).cloned();
        let added = headers.iter().map(|(name, value)| [write_string(name), write_string(value)]);
        let map = write_map(&Vec::from_iter(kept.chain(added).flatten()));
        let side = |order| {
            let sections =
                self.0.iter().filter(move |it| it.code.cmp(&APPLICATION_PROPERTIES) == order);
            sections.map(|it| &it.whole[..])
        };
        let properties = [&[0, 0x53, APPLICATION_PROPERTIES][..], &map];
        let (before, after) = (side(std::cmp::Ordering::Less), side(std::cmp::Ordering::Greater));
        Ok(Vec::from_iter(before.chain(properties).chain(after)).concat().into())
    }
}
