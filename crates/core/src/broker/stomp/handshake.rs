//! CONNECT and its answer.

use std::time::Duration;

use bytes::BytesMut;
use iridium_stomp::Frame;

use super::wire::{self, header};
use crate::broker::{
    BrokerError, ConnectOptions, Endpoint, ServerInfo,
    pump::{self, Greeted},
    transport::{Stream, handshake_error},
};

const MAX_GREETING_BYTES: usize = 64 << 10;
const WRONG_PORT: &str = "check the port, and whether it needs stomp+ssl://";

pub async fn handshake(
    mut stream: Stream,
    endpoint: &Endpoint,
    options: &ConnectOptions,
) -> Result<Greeted, BrokerError> {
    let connect = connect_frame(endpoint, options)?;
    let mut input = BytesMut::new();
    let greeting = exchange(&mut stream, connect.as_bytes(), &mut input).await?;
    match greeting.command.as_str() {
        "CONNECTED" => {}
        "ERROR" => {
            let why = format!("the broker refused the login: {}", wire::complaint(&greeting));
            return Err(BrokerError::Refused(why));
        }
        _ => return Err(foreign()),
    }
    let version = header(&greeting, "version").unwrap_or("1.0");
    if version != "1.2" {
        return Err(BrokerError::Refused(format!("the broker speaks STOMP {version}, not 1.2")));
    }
    let offered = header(&greeting, "heart-beat").and_then(|both| both.split_once(','));
    let (sends, hears) = offered.unwrap_or_default();
    let agreed = |theirs: &str| {
        let theirs = Duration::from_millis(theirs.trim().parse().ok()?);
        (!theirs.is_zero() && !options.heartbeat.is_zero()).then(|| theirs.max(options.heartbeat))
    };
    let (send_every, hear_every) = (agreed(hears), agreed(sends));
    // The header is NAME/VERSION, and then a comment.
    let product = header(&greeting, "server").and_then(|server| server.split(' ').next());
    let server = ServerInfo {
        product: product.unwrap_or("an unnamed STOMP server").to_owned(),
        protocol: format!("STOMP {version}"),
        heartbeat: hear_every.or(send_every),
    };
    Ok(Greeted { stream, input, server, send_every, hear_every })
}

/// Written by hand: CONNECT's headers are not escaped, and the codec would escape them.
fn connect_frame(endpoint: &Endpoint, options: &ConnectOptions) -> Result<String, BrokerError> {
    let beat_ms = options.heartbeat.as_millis();
    // Some brokers refuse an id that a half-open connection still holds.
    let client_id = format!("{}-{:08x}", options.name, fastrand::u32(..));
    let mut frame = format!("CONNECT\naccept-version:1.2\nheart-beat:{beat_ms},{beat_ms}\n");
    for (name, value) in [
        ("host", Some(endpoint.vhost.as_deref().unwrap_or("/"))),
        ("client-id", Some(&client_id)),
        ("login", endpoint.user.as_deref()),
        ("passcode", endpoint.password.as_deref()),
    ] {
        let Some(value) = value else { continue };
        if value.contains(['\r', '\n', '\0']) {
            let why = format!("STOMP cannot send a {name} that holds a line break or a NUL");
            return Err(BrokerError::Refused(why));
        }
        frame.extend([name, ":", value, "\n"]);
    }
    Ok(frame + "\n\0")
}

/// Writes `request`, and reads the first frame that comes back.
pub async fn exchange(
    stream: &mut Stream,
    request: &[u8],
    input: &mut BytesMut,
) -> Result<Frame, BrokerError> {
    pump::send(stream, request).await.map_err(|why| handshake_error(&why))?;
    while input.len() < MAX_GREETING_BYTES {
        if pump::fill(stream, input).await.map_err(|why| handshake_error(&why))? == 0 {
            let why = format!("the connection closed with no answer in STOMP; {WRONG_PORT}");
            return Err(BrokerError::Unreachable(why));
        }
        if let Some(frame) = wire::decode(input).map_err(|_| foreign())? {
            return Ok(frame);
        }
    }
    Err(foreign())
}

fn foreign() -> BrokerError {
    BrokerError::Refused(format!("the answer is not STOMP; {WRONG_PORT}"))
}
