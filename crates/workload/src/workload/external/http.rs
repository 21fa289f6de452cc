//! The server behind STUB_URL: it reads each request whole, and answers `{}` with a given status.

use std::{convert::Infallible, net::SocketAddr};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    Request, Response, StatusCode,
    body::Incoming,
    header::{CONTENT_TYPE, HeaderValue},
    http::request::Parts,
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::task::JoinSet;

use crate::tap::Listener;

const MAX_BODY_BYTES: usize = 16 << 20;

/// A request to the stub.
pub struct Call {
    pub head: Parts,
    /// Its headers' values, its target and its body: all that may name a message.
    pub text: Vec<u8>,
    pub peer: SocketAddr,
}

pub async fn serve<F: Future<Output = StatusCode> + Send + 'static>(
    listener: Listener,
    answer: impl Fn(Call) -> F + Clone + Send + 'static,
) {
    let mut connections = JoinSet::new();
    loop {
        let (stream, peer) = listener.accept().await;
        while connections.try_join_next().is_some() {}
        let _ = stream.set_nodelay(true);
        let answer = answer.clone();
        let service = service_fn(move |request| respond(request, peer, answer.clone()));
        // A call whose client hangs up is dropped, and so never counts.
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn respond<F: Future<Output = StatusCode>>(
    request: Request<Incoming>,
    peer: SocketAddr,
    answer: impl Fn(Call) -> F,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let mut response = Response::new(Full::from("{}"));
    *response.status_mut() = match Limited::new(body, MAX_BODY_BYTES).collect().await {
        Ok(body) => {
            let (target, body) = (head.uri.to_string(), body.to_bytes());
            let headers = head.headers.values().map(HeaderValue::as_bytes);
            let text = Vec::from_iter(headers.chain([target.as_bytes(), &body])).join(&b'\n');
            answer(Call { head, text, peer }).await
        }
        Err(_) => StatusCode::PAYLOAD_TOO_LARGE,
    };
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(response)
}
