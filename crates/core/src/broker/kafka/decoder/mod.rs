//! Follows one connection of a Kafka client, and keeps the client on the tap.
//!
//! A frame is passed on as it came, unless it holds a broker's address or gets a label.

mod addresses;
mod fetch;
mod group;
mod produce;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex},
};

use bytes::{Buf, Bytes, BytesMut};
use kafka_protocol::{
    messages::*,
    protocol::{Decodable, Encodable, HeaderVersion},
};

use super::codec::{self, PREFIX_BYTES};
use crate::{
    broker::decoder::{Decoder, Fact, Frame, Headers, Memory, Refusal, Reroute, Role, Side},
    model::link::FrameKind,
    sync::lock,
};

/// Clients keep at most a few requests open. Beyond this, the oldest were dropped by a fault.
const MOST_AWAITED: usize = 1 << 16;

pub struct KafkaDecoder {
    watch: bool,
    client: Arc<Mutex<ClientMemory>>,
    reroute: Option<Reroute>,
    /// Requests that have yet to be answered, in order.
    awaited: VecDeque<Awaited>,
    /// By side: how many bare SASL tokens, with no header, are to come.
    bare_tokens: [u8; 2],
    positions: fetch::Positions,
    publishes: u64,
}

/// What a client learns over one connection, and relies on over another.
#[derive(Default)]
struct ClientMemory {
    topics: HashMap<u128, String>,
    unanswered: produce::Unanswered,
}

struct Awaited {
    id: i32,
    key: ApiKey,
    version: i16,
    asked: Asked,
}

/// What must be known of a request to make sense of its response.
enum Asked {
    Nothing,
    Produce(Vec<produce::Part>),
    Group(group::Asked),
    /// The broker never got it. The tap's own answer waits here for its turn.
    Refused(Frame),
}

/// A request, up to its body.
struct Request {
    header: RequestHeader,
    key: ApiKey,
    body: Bytes,
}

impl Request {
    /// `None` for a kind or a version that the codec does not know.
    fn of(frame: &Bytes) -> Result<Option<Self>, String> {
        let mut body = frame.slice(PREFIX_BYTES..);
        let mut start = body.get(..4).ok_or("a Kafka request is cut short")?;
        let (key, version) = (start.get_i16(), start.get_i16());
        let Ok(key) = ApiKey::try_from(key) else { return Ok(None) };
        // A client may open with a newer version, and is then told which to use.
        if key == ApiKey::ApiVersions && version > key.valid_versions().max {
            return Ok(None);
        }
        let header = codec::read(&mut body, key.request_header_version(version))?;
        Ok(Some(Self { header, key, body }))
    }

    fn version(&self) -> i16 {
        self.header.request_api_version
    }

    fn read<T: Decodable>(&self) -> Result<T, String> {
        codec::read(&mut self.body.clone(), self.version())
    }
}

/// A response that may be changed on its way.
struct Response<'a> {
    frame: &'a mut Frame,
    version: i16,
}

impl Response<'_> {
    fn read<T: Decodable + HeaderVersion>(&self) -> Result<T, String> {
        Ok(codec::response(&self.frame.bytes, self.version)?.1)
    }

    fn write<T: Encodable + HeaderVersion>(&mut self, body: &T) -> Result<(), String> {
        let version = T::header_version(self.version);
        let header: ResponseHeader =
            codec::read(&mut self.frame.bytes.slice(PREFIX_BYTES..), version)?;
        self.frame.bytes = codec::frame((&header, version), (body, self.version))?;
        Ok(())
    }
}

impl KafkaDecoder {
    pub fn new(watch: bool) -> Self {
        let (client, awaited, positions) = Default::default();
        Self { watch, client, reroute: None, awaited, bare_tokens: [0; 2], positions, publishes: 0 }
    }

    /// Newer versions give a topic's id in place of its name.
    fn topic(&self, name: &str, id: u128) -> Result<String, String> {
        match name {
            "" => (lock(&self.client).topics.get(&id).cloned())
                .ok_or_else(|| "a topic's id was not learned through the tap".to_owned()),
            name => Ok(name.to_owned()),
        }
    }

    fn request(&mut self, frame: &mut Frame) -> Result<(), String> {
        let Some(request) = Request::of(&frame.bytes)? else { return Ok(()) };
        let asked = match request.key {
            ApiKey::Produce => match self.produce(&request, frame)? {
                Some(parts) => Asked::Produce(parts),
                None => return Ok(()),
            },
            ApiKey::SaslHandshake if request.version() == 0 => {
                let rounds =
                    if request.read::<SaslHandshakeRequest>()?.mechanism.starts_with("SCRAM") {
                        2
                    } else {
                        1
                    };
                self.bare_tokens = [rounds; 2];
                Asked::Nothing
            }
            _ if !self.watch => Asked::Nothing,
            ApiKey::Fetch => self.fetching(&request, &mut frame.facts).map(|()| Asked::Nothing)?,
            _ => {
                self.group_request(&request, &mut frame.facts)?.map_or(Asked::Nothing, Asked::Group)
            }
        };
        if request.key == ApiKey::OffsetCommit {
            frame.role = Role::Data(FrameKind::Acks);
        }
        if self.awaited.len() == MOST_AWAITED {
            self.awaited.pop_front();
        }
        let (id, version) = (request.header.correlation_id, request.version());
        self.awaited.push_back(Awaited { id, key: request.key, version, asked });
        Ok(())
    }

    fn response(&mut self, frame: &mut Frame) -> Result<(), String> {
        let id = codec::correlation_id(&frame.bytes).ok_or("a Kafka response is cut short")?;
        let place = self.awaited.iter().position(|it| it.id == id);
        let Some(Awaited { key, version, asked, .. }) =
            place.and_then(|it| self.awaited.remove(it))
        else {
            return Ok(());
        };
        let mut response = Response { frame, version };
        match (key, asked) {
            (_, Asked::Produce(parts)) => self.produced(parts, &mut response)?,
            (_, Asked::Group(asked)) => self.group_response(id, asked, &mut response)?,
            (ApiKey::Fetch, _) => self.fetched(&mut response)?,
            _ => self.keep_on_tap(key, &mut response)?,
        }
        if key == ApiKey::Produce {
            frame.role = Role::Data(FrameKind::Confirms);
        }
        Ok(())
    }
}

impl Decoder for KafkaDecoder {
    fn next(&mut self, from: Side, bytes: &mut BytesMut) -> Result<Option<Frame>, String> {
        if from == Side::Broker
            && let Some(Awaited { asked: Asked::Refused(answer), .. }) = self.awaited.front()
        {
            let answer = answer.clone();
            self.awaited.pop_front();
            return Ok(Some(answer));
        }
        let Some(bytes) = codec::cut(bytes)? else { return Ok(None) };
        let mut frame = Frame::new(bytes, Role::Control);
        let tokens = &mut self.bare_tokens[from as usize];
        match from {
            _ if *tokens > 0 && (from == Side::Client || self.awaited.is_empty()) => *tokens -= 1,
            Side::Client => self.request(&mut frame)?,
            Side::Broker => self.response(&mut frame)?,
        }
        Ok(Some(frame))
    }

    fn share(&mut self, memory: &Memory) {
        self.client = memory.get();
    }

    fn reroute(&mut self, reroute: Reroute) {
        self.reroute = Some(reroute);
    }

    fn with_headers(&self, publish: &Bytes, headers: &[Headers]) -> Option<Bytes> {
        self.label(publish, headers)
    }

    /// Responses must keep the order of their requests, so the answer comes out of [`Self::next`].
    fn refuse(&mut self, publish: &Frame) -> Option<Refusal> {
        let request = Request::of(&publish.bytes).ok()??;
        let place = self.awaited.iter().rposition(|it| it.id == request.header.correlation_id)?;
        let Asked::Produce(parts) = &self.awaited[place].asked else { return None };
        self.awaited[place].asked = Asked::Refused(self.refusal(&request, parts)?);
        Some(Refusal { answer: Frame::new(Bytes::new(), Role::Aside), hangs_up: false })
    }
}

fn complain(code: i16, what: &str, facts: &mut Vec<Fact>) -> Option<String> {
    let words = codec::refusal(code)?;
    facts.push(Fact::Complaint(format!("{what}: {words}")));
    Some(words)
}
