//! Moves one connection's bytes, and stops at each turn to ask the observer.

use std::{
    io::{self, ErrorKind},
    net::SocketAddr,
    pin::pin,
    sync::{Arc, Mutex},
};

use bytes::BytesMut;
use futures_util::FutureExt;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpStream, tcp::ReadHalf},
};
use tokio_util::either::Either;

use super::{Turn, TurnFate, TurnObserver, Upstream, conversation::Conversation};
use crate::sync::lock;

const CHUNK_BYTES: usize = 64 << 10;
/// How far a held client is read, to see whether it hangs up. It exceeds what sockets buffer.
const MAX_READ_AHEAD_BYTES: usize = 16 << 20;

/// Whether the dependency could be reached.
pub async fn carry(
    mut client: TcpStream,
    peer: SocketAddr,
    to: Upstream,
    observer: Arc<dyn TurnObserver>,
) -> bool {
    let Ok(mut server) = to.dial().await else {
        let _ = client.set_zero_linger();
        return false;
    };
    let _ = client.set_nodelay(true);
    let connection = Connection { peer, observer, conversation: Mutex::default() };
    let ((from_client, to_client), (from_server, to_server)) =
        (client.split(), tokio::io::split(&mut server));
    let carried = tokio::try_join!(
        connection.requests(from_client, to_server),
        connection.answers(from_server, to_client)
    );
    if carried.is_err() {
        let _ = client.set_zero_linger();
        if let Either::Left(server) = &server {
            let _ = server.set_zero_linger();
        }
    }
    true
}

/// What the two directions share. An error in either resets both sides.
struct Connection {
    peer: SocketAddr,
    observer: Arc<dyn TurnObserver>,
    conversation: Mutex<Conversation>,
}

impl Connection {
    async fn requests(
        &self,
        mut client: ReadHalf<'_>,
        mut server: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let mut unsent = BytesMut::new();
        loop {
            let Some(piece) = lock(&self.conversation).next_piece(&mut unsent) else {
                if read(&mut client, &mut unsent).await? > 0 {
                    continue;
                }
                let _ = server.write_all(&unsent).await;
                let _ = server.shutdown().await;
                return Ok(());
            };
            let mut bytes = piece.bytes;
            if let Some(label) = &piece.label {
                let can_be_refused = piece.refusal.is_some();
                let turn = Turn { label, request: &bytes, peer: self.peer, can_be_refused };
                let ticket = match (self.ask(turn, &mut client, &mut unsent).await?, piece.refusal)
                {
                    (TurnFate::Pass(ticket), _) => Some(ticket),
                    (TurnFate::Refuse, Some(refusal)) => {
                        bytes = refusal.applied_to(&bytes);
                        None
                    }
                    _ => return Err(ErrorKind::ConnectionReset.into()),
                };
                lock(&self.conversation).await_answer(ticket);
            }
            if server.write_all(&bytes).await.is_err() {
                // The server's last words may say why, so the other direction ends the connection.
                return Ok(());
            }
        }
    }

    /// Fails if the client hangs up while the observer keeps it waiting.
    async fn ask(
        &self,
        turn: Turn<'_>,
        client: &mut ReadHalf<'_>,
        unsent: &mut BytesMut,
    ) -> io::Result<TurnFate> {
        let mut asking = pin!(self.observer.before(turn));
        // A client may close its half behind a request, and still expect the answer.
        if let Some(fate) = asking.as_mut().now_or_never() {
            return Ok(fate);
        }
        let fate = loop {
            tokio::select! {
                fate = &mut asking => break fate,
                length = read(client, unsent), if unsent.len() < MAX_READ_AHEAD_BYTES => {
                    if length? == 0 {
                        return Err(ErrorKind::UnexpectedEof.into());
                    }
                }
            }
        };
        // The runtime may not have heard yet of a client that has just been killed.
        let mut chunk = vec![0; CHUNK_BYTES];
        while unsent.len() < MAX_READ_AHEAD_BYTES {
            match rustix::io::read(client.as_ref(), &mut chunk[..]) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(length) => unsent.extend_from_slice(&chunk[..length]),
                Err(rustix::io::Errno::AGAIN) => break,
                Err(why) => return Err(why.into()),
            }
        }
        Ok(fate)
    }

    async fn answers(
        &self,
        mut server: impl AsyncRead + Unpin,
        mut client: impl AsyncWrite + Unpin,
    ) -> io::Result<()> {
        let mut chunk = BytesMut::new();
        while read(&mut server, &mut chunk).await? > 0 {
            let tickets = lock(&self.conversation).answered_by(&chunk);
            for ticket in tickets {
                if !self.observer.after(ticket).await {
                    return Err(ErrorKind::ConnectionReset.into());
                }
            }
            client.write_all_buf(&mut chunk).await?;
        }
        client.shutdown().await
    }
}

async fn read(from: &mut (impl AsyncRead + Unpin), into: &mut BytesMut) -> io::Result<usize> {
    into.reserve(CHUNK_BYTES);
    from.read_buf(into).await
}
