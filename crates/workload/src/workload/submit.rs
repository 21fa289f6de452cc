//! Gives messages to a user's producer over HTTP, and records what it answers.

use std::{ops::Range, time::Duration};

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream::FuturesUnordered};
use reqwest::{Client, header::CONTENT_TYPE, redirect};
use tokio::{
    net::TcpStream,
    time::{Instant, sleep, sleep_until, timeout},
};
use url::Url;

use super::{Shortfall, Workload, producer::Schedule};
use crate::{
    broker::tls,
    model::{event::Event, identity::MessageId},
    scenario::{Pace, spec::Submit, template},
};

/// The pause after a submission that was not promised.
const BACKOFF: Duration = Duration::from_millis(200);
const POLL: Duration = Duration::from_millis(20);
const CONNECT_PATIENCE: Duration = Duration::from_secs(1);

/// Where a user's producer takes messages.
pub struct Intake {
    client: Client,
    /// It may still hold a message's placeholders.
    url: String,
    address: String,
    concurrency: usize,
    timeout: Duration,
}

impl Intake {
    pub fn new(url: String, submit: &Submit) -> Result<Self> {
        let parsed = Url::parse(&template::fill(&url, |_| "1".to_owned()))?;
        let (host, port) = (parsed.host_str(), parsed.port_or_known_default());
        let (host, port) = host.zip(port).context("the producer's URL has no host")?;
        let builder = Client::builder().no_proxy().redirect(redirect::Policy::none());
        let builder = builder.timeout(submit.timeout.0);
        Ok(Self {
            client: builder.tls_backend_preconfigured(tls::trusting_nobody()?).build()?,
            address: format!("{host}:{port}"),
            url,
            concurrency: submit.concurrency.0 as usize,
            timeout: submit.timeout.0,
        })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub async fn is_listening(&self) -> bool {
        matches!(timeout(CONNECT_PATIENCE, TcpStream::connect(&self.address)).await, Ok(Ok(_)))
    }
}

impl Workload {
    /// Submits one message, this much later than intended, and says whether it was promised.
    pub async fn submit(&self, message: MessageId, lag: Duration) -> bool {
        let Some(intake) = &self.intake else { return false };
        let (body, headers) = self.content(message);
        let mut request = intake.client.post(self.fill(&intake.url, message, 0)).body(body);
        if headers.iter().all(|(name, _)| CONTENT_TYPE != **name) {
            request = request.header(CONTENT_TYPE, "application/json");
        }
        let request = headers.into_iter().fold(request, |it, (name, text)| it.header(&*name, text));
        self.recorder.record(Event::Submitted(message, lag.as_micros() as u64));
        // Neither the answer's body nor the client's own words are kept: they may quote the request.
        let why = match request.send().await {
            Ok(mut answer) if answer.status().is_success() => {
                self.recorder.record(Event::Promised(message));
                // Only an answer that has been read frees its connection.
                while let Ok(Some(_)) = answer.chunk().await {}
                return true;
            }
            Ok(answer) => format!("it answered {}", answer.status()),
            Err(why) if why.is_timeout() => format!("it gave no answer in {:?}", intake.timeout),
            Err(why) if why.is_builder() => "a header of `message` is not valid in HTTP".to_owned(),
            Err(why) if why.is_connect() => "it was not listening".to_owned(),
            Err(_) => "it hung up with no answer".to_owned(),
        };
        self.recorder.record(Event::Unpromised(message, why.into()));
        false
    }

    /// Returns once as many have been promised as `messages` holds, or none has been for `stall`,
    /// not counting faults. A spare message takes the place of each that is not promised.
    pub async fn submit_all(
        &self,
        messages: Range<MessageId>,
        pace: Option<Pace>,
        stall: Duration,
    ) -> Result<(), Shortfall> {
        let mut wanted = messages.len() as u32;
        let intake = self.intake.as_ref().ok_or(Shortfall(wanted))?;
        let mut spares = messages.end..self.lineage.roots(self.lineage.batch(messages.start)).end;
        let (mut fresh, mut schedule) = (messages.clone(), Schedule::new(messages, pace));
        let (mut open, mut progress_at) = (FuturesUnordered::new(), Instant::now());
        // After a failure one submission is made at a time, so that an outage uses up few.
        let mut is_failing = false;
        // A process that is starting again has that time besides.
        let mut start_up = self.plan.producer.ready_within.0;
        while wanted > 0 {
            let now = Instant::now();
            let released = schedule.release(now).end;
            let is_due = fresh.start < released;
            let is_owed = wanted as usize > fresh.len() + open.len();
            let in_fault = self.recorder.read(|it| it.phase.stall.is_stopped_by_fault());
            if in_fault || !(is_due || is_owed || is_failing) {
                progress_at = now;
            }
            let room = if is_failing { 1 } else { intake.concurrency };
            if open.len() < room && (is_due || is_owed) {
                // Judged as a try begins, so that one which hangs is followed by another.
                let is_last_try = is_failing && now - progress_at > stall;
                if is_failing && !intake.is_listening().await && !is_last_try {
                    sleep(POLL).await;
                    if self.is_producer_running() {
                        let waited = now.elapsed().min(start_up);
                        (start_up, progress_at) = (start_up - waited, progress_at + waited);
                    }
                    continue;
                }
                let is_unused = |&id: &MessageId| !self.recorder.read(|it| it.is_submitted(id));
                let message = if is_owed { spares.rfind(is_unused) } else { fresh.next() };
                let Some(message) = message else {
                    while open.next().await.is_some() {}
                    return Err(Shortfall(wanted));
                };
                let due = schedule.due(message).filter(|_| !is_owed);
                let lag = due.map_or(Duration::ZERO, |due| now - due);
                open.push(async move { (self.submit(message, lag).await, is_last_try) });
                continue;
            }
            let next = schedule.due(fresh.start).filter(|_| !is_due && !fresh.is_empty());
            let (is_promised, was_last_try) = tokio::select! {
                Some(outcome) = open.next() => outcome,
                () = sleep_until(next.unwrap_or(now + BACKOFF).min(now + BACKOFF)) => continue,
            };
            is_failing = !is_promised;
            if is_promised {
                (wanted, progress_at) = (wanted - 1, Instant::now());
            } else if was_last_try {
                return Err(Shortfall(wanted));
            } else if open.is_empty() {
                sleep(BACKOFF).await;
            }
        }
        Ok(())
    }
}
