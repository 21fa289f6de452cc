//! Carries connections from a fixed port to a tap. It runs in a container, where a worker finds it
//! under the name and port that are in its code.

use std::{future::pending, io, net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{GREETING_PATIENCE, Port};

const CHUNK_BYTES: usize = 64 << 10;
const PROBE_INTERVAL: Duration = Duration::from_millis(20);

/// Stops listening while the tap does, so that a client is refused as it would be there.
pub async fn relay(address: SocketAddr, tap: (String, u16)) -> Result<()> {
    serve(Port::fixed(address), tap).await
}

async fn serve(port: Port, tap: (String, u16)) -> Result<()> {
    let mut connections = JoinSet::new();
    loop {
        let listener =
            port.listen().with_context(|| format!("cannot listen on {}", port.address))?;
        let mut unlucky = loop {
            let (client, _) = listener.accept().await;
            while connections.try_join_next().is_some() {}
            match TcpStream::connect(&tap).await {
                Ok(tap) => connections.spawn(carry(client, tap)),
                Err(_) => break client,
            };
        };
        drop(listener);
        // Too late to refuse, so it is hung up on in its handshake, as by a server that dies.
        connections.spawn(async move {
            let _ = timeout(GREETING_PATIENCE, unlucky.read(&mut [0; 4096])).await;
        });
        while TcpStream::connect(&tap).await.is_err() {
            sleep(PROBE_INTERVAL).await;
        }
    }
}

/// Ends when the tap hangs up. Its reset reaches the client as a reset.
async fn carry(mut client: TcpStream, mut tap: TcpStream) {
    let _ = (client.set_nodelay(true), tap.set_nodelay(true));
    let ((from_client, to_client), (from_tap, mut to_tap)) = (client.split(), tap.split());
    let onward = async {
        let _ = copy(from_client, &mut to_tap).await;
        let _ = to_tap.shutdown().await;
        pending().await
    };
    // A reset is reported once, so the read must be the first to look.
    let ended = tokio::select! {
        biased;
        ended = copy(from_tap, to_client) => ended,
        never = onward => never,
    };
    if ended.is_err() {
        let _ = client.set_zero_linger();
    }
}

/// Reads to the end even if the other side has gone, whose own last words may be on their way.
async fn copy(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK_BYTES];
    while let length @ 1.. = from.read(&mut chunk).await? {
        let _ = to.write_all(&chunk[..length]).await;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::{super::Interface, *};

    #[tokio::test]
    async fn a_reset_and_a_refusal_at_the_tap_reach_the_client_as_such() {
        let loopback = &Interface::loopback();
        let (tap, port) = (Port::reserve(loopback).unwrap(), Port::reserve(loopback).unwrap());
        let (listener, own) = (tap.listen().unwrap(), port.address);
        let _relay = tokio::spawn(serve(port, ("127.0.0.1".to_owned(), tap.address.port())));
        let connect = async || loop {
            match TcpStream::connect(own).await {
                Ok(client) => break client,
                Err(_) => sleep(PROBE_INTERVAL).await,
            }
        };
        let mut client = connect().await;
        let (mut served, _) = listener.accept().await;
        client.write_u8(7).await.unwrap();
        assert_eq!(served.read_u8().await.unwrap(), 7);
        served.set_zero_linger().unwrap();
        drop((served, listener));
        assert_eq!(client.read_u8().await.unwrap_err().kind(), io::ErrorKind::ConnectionReset);

        let hung_up = connect().await.read_u8().await.unwrap_err();
        assert_eq!(hung_up.kind(), io::ErrorKind::UnexpectedEof);
        let refused = TcpStream::connect(own).await.unwrap_err();
        assert_eq!(refused.kind(), io::ErrorKind::ConnectionRefused);
        let _listener = tap.listen().unwrap();
        connect().await;
    }
}
