//! Requests and replies over one kept link, any number at a time.

use std::{collections::HashMap, sync::Arc};

use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::broker::{BrokerError, Command, Incoming, Link, LinkEvent, Outgoing, Token};

type Answer = oneshot::Sender<Result<Option<Incoming>, BrokerError>>;

struct Request {
    message: Outgoing,
    wants_reply: bool,
    answer: Answer,
}

/// Replies are matched by `correlation-id`, each of which starts with a prefix.
pub struct Rpc {
    requests: mpsc::UnboundedSender<Request>,
    _task: AbortOnDropHandle<()>,
}

impl Rpc {
    /// `link` is already subscribed to the replies.
    pub fn new(link: Link, prefix: String) -> Arc<Self> {
        let (requests, queue) = mpsc::unbounded_channel();
        let _task = AbortOnDropHandle::new(tokio::spawn(serve(link, prefix, queue)));
        Arc::new(Self { requests, _task })
    }

    pub fn is_broken(&self) -> bool {
        self.requests.is_closed()
    }

    pub async fn call(&self, message: Outgoing) -> Result<Incoming, BrokerError> {
        self.request(message, true).await?.ok_or_else(broken)
    }

    /// Waits only for the broker to take the request.
    pub async fn post(&self, message: Outgoing) -> Result<(), BrokerError> {
        self.request(message, false).await.map(drop)
    }

    async fn request(
        &self,
        message: Outgoing,
        wants_reply: bool,
    ) -> Result<Option<Incoming>, BrokerError> {
        let (answer, answered) = oneshot::channel();
        self.requests.send(Request { message, wants_reply, answer }).map_err(|_| broken())?;
        answered.await.map_err(|_| broken())?
    }
}

fn broken() -> BrokerError {
    BrokerError::Unreachable("the management connection broke".into())
}

async fn serve(mut link: Link, prefix: String, mut requests: mpsc::UnboundedReceiver<Request>) {
    let mut waiting: HashMap<Token, (bool, Answer)> = HashMap::new();
    let mut serial = 0;
    loop {
        let event = tokio::select! {
            Some(Request { mut message, wants_reply, answer }) = requests.recv() => {
                serial += 1;
                message.headers.push(("correlation-id".into(), format!("{prefix}{serial}")));
                waiting.insert(serial, (wants_reply, answer));
                link.send(Command::Publish(message, Some(serial)));
                continue;
            }
            event = link.events.recv() => event,
        };
        let (token, outcome) = match event {
            Some(LinkEvent::Delivery(reply)) => {
                let id = reply.header("correlation-id").and_then(|id| id.strip_prefix(&prefix));
                let Some(token) = id.and_then(|id| id.parse().ok()) else { continue };
                (token, Ok(Some(reply)))
            }
            Some(LinkEvent::Done(token)) if matches!(waiting.get(&token), Some((false, _))) => {
                (token, Ok(None))
            }
            Some(LinkEvent::Refused(token, why)) => (token, Err(BrokerError::Refused(why))),
            Some(LinkEvent::Closed(_)) | None => return,
            Some(_) => continue,
        };
        if let Some((_, answer)) = waiting.remove(&token) {
            let _ = answer.send(outcome);
        }
    }
}
