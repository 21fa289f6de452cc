//! A proxy swallows produces and commits, and answers that all is well. The run counts them exactly.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use ackcheck::{broker::Endpoint, explain::Kind};
use bytes::{Bytes, BytesMut};
use kafka_protocol::{
    messages::*,
    protocol::{Decodable, Encodable, decode_request_header_from_buffer},
    records::{Compression, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions},
};

use crate::support::{self, Ran, Sandbox};

/// What is still to be done to the route `sink`.
#[derive(Default)]
pub struct Lies {
    /// This many records are taken out of their batches.
    swallowed: usize,
    /// No partition's commit gets further than this.
    ceiling: Option<i64>,
}

/// It advertises itself, or else the port that it is given, and serves until the tests end.
pub struct Proxy {
    pub url: String,
    lies: Arc<Mutex<Lies>>,
}

impl Proxy {
    pub fn start(broker: &Endpoint, advertised: Option<u16>, lies: Lies) -> Self {
        let (listener, lies) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(Mutex::new(lies)));
        let (own, upstream, script) = (listener.local_addr().unwrap(), broker.port, lies.clone());
        let port = advertised.unwrap_or(own.port()).into();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (broker, lies) =
                    (TcpStream::connect(("127.0.0.1", upstream)).unwrap(), script.clone());
                thread::spawn(move || while exchange(&client, &broker, port, &lies).is_some() {});
            }
        });
        Self { url: format!("kafka://{own}"), lies }
    }
}

fn receive(mut socket: &TcpStream) -> Option<Bytes> {
    let mut size = [0; 4];
    socket.read_exact(&mut size).ok()?;
    let mut frame = vec![0; u32::from_be_bytes(size) as usize];
    socket.read_exact(&mut frame).ok().map(|()| frame.into())
}

fn send(mut socket: &TcpStream, frame: &[u8]) -> Option<()> {
    socket.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).ok()
}

/// A frame whose body starts at `head`, with that body edited.
fn edited<T: Decodable + Encodable>(
    frame: &Bytes,
    head: usize,
    version: i16,
    edit: impl FnOnce(&mut T),
) -> Bytes {
    let (mut body, mut bytes) =
        (T::decode(&mut frame.slice(head..), version).unwrap(), BytesMut::from(&frame[..head]));
    edit(&mut body);
    body.encode(&mut bytes, version).unwrap();
    bytes.freeze()
}

/// One request and its response. The driver's versions have a response header of four bytes.
fn exchange(client: &TcpStream, broker: &TcpStream, port: i32, lies: &Mutex<Lies>) -> Option<()> {
    let request = receive(client)?;
    let mut body = request.clone();
    let header = decode_request_header_from_buffer(&mut body).unwrap();
    let (key, version) =
        (ApiKey::try_from(header.request_api_key).unwrap(), header.request_api_version);
    let head = request.len() - body.len();
    let request = match key {
        ApiKey::Produce => edited(&request, head, version, |it| lies.lock().unwrap().swallow(it)),
        ApiKey::OffsetCommit => {
            edited(&request, head, version, |it| lies.lock().unwrap().hold_back(it))
        }
        _ => request,
    };
    send(broker, &request)?;
    let response = receive(broker)?;
    let response = match key {
        ApiKey::Metadata => {
            edited(&response, 4, version, |it: &mut MetadataResponse| it.brokers[0].port = port)
        }
        ApiKey::FindCoordinator => {
            edited(&response, 4, version, |it: &mut FindCoordinatorResponse| it.port = port)
        }
        _ => response,
    };
    send(client, &response)
}

impl Lies {
    fn swallow(&mut self, request: &mut ProduceRequest) {
        let topics = request.topic_data.iter_mut().filter(|it| it.name.ends_with("sink"));
        for bytes in
            topics.flat_map(|it| &mut it.partition_data).filter_map(|it| it.records.as_mut())
        {
            let mut records = RecordBatchDecoder::decode(&mut bytes.clone()).unwrap().records;
            if self.swallowed > 0 && records.len() > 1 {
                self.swallowed -= 1;
                records.pop();
                let (mut rest, options) = (
                    BytesMut::new(),
                    RecordEncodeOptions { version: 2, compression: Compression::None },
                );
                records.iter_mut().for_each(|it| it.sequence = it.offset as i32 - 1);
                RecordBatchEncoder::encode(&mut rest, &records, &options).unwrap();
                *bytes = rest.freeze();
            }
        }
    }

    /// The audit's own commit is no member's, and is let through.
    fn hold_back(&self, request: &mut OffsetCommitRequest) {
        let Some(ceiling) = self.ceiling.filter(|_| !request.member_id.is_empty()) else { return };
        for commit in request.topics.iter_mut().flat_map(|it| &mut it.partitions) {
            commit.committed_offset = commit.committed_offset.min(ceiling);
            commit.committed_metadata = None;
        }
    }
}

/// 25 messages on each of four partitions.
fn behind_a_liar(lies: Lies) -> Ran {
    const SCENARIO: &str = "
routes: { sink: { window: 100 } }
steps:
  - publish: { to: sink, count: 100 }
  - start_workers
  - drain: { stall: 5s }
  - check: { accounting: complete, settlements_lost: 0 }
";
    let broker = support::broker("kafka");
    let proxy = Proxy::start(&broker.endpoint, None, lies);
    let run = Sandbox::shared().gate_of(SCENARIO, &["--url", &proxy.url], 1);
    assert_eq!(proxy.lies.lock().unwrap().swallowed, 0);
    run
}

#[test]
#[ignore = "needs --all"]
fn swallowed_produces_are_lost() {
    let run = behind_a_liar(Lies { swallowed: 3, ceiling: None });
    assert_eq!((run.metrics().lost, run.metrics().settled), (Some(3), Some(97)), "{}", run.stdout);
}

#[test]
#[ignore = "needs --all"]
fn swallowed_commits_are_lost_settlements() {
    let run = behind_a_liar(Lies { swallowed: 0, ceiling: Some(23) });
    let metrics = run.metrics();
    assert_eq!(
        [metrics.settlements_lost, metrics.abandoned, metrics.lost],
        [8, 8, 0].map(Some),
        "{}",
        run.stdout
    );
    assert_eq!(run.causes[0].kind, Kind::AcksNotApplied);
}
