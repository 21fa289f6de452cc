//! A link's subscription: a member of a group that fetches, delivers and commits.

mod window;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::{
    sync::{
        mpsc::{UnboundedReceiver, UnboundedSender},
        oneshot,
    },
    time::{Instant, MissedTickBehavior, interval, sleep_until},
};

use self::window::{Job, Window};
use super::{
    codec::Answer,
    groups,
    link::{LinkContext, arrived},
    log::{self, Edge, Fetched},
    membership::Membership,
    names::{Kind, Queue},
    nodes::{Lane, NodeId, Partition},
    policy::{self, REDELIVERY_DELAY},
    publisher::{Publish, Waiter},
    wire::Wire,
};
use crate::broker::{
    BrokerError::{Refused, Unreachable},
    LinkEvent, Settlement, Subscription, Tag, Token,
};

/// A member learns of a rebalance only by asking.
const BEAT: Duration = Duration::from_millis(200);
/// A leader that has been replaced goes on answering fetches, with nothing in them.
const LEADER_CHECK: Duration = Duration::from_secs(1);
/// Also how long a partition that has run dry may wait for a fetch that was about others.
const FETCH_WAIT: Duration = Duration::from_millis(100);
/// A rebalance waits for the work in hand, unless none of it is settled for this long.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(10);

/// What its link asks of a consumer.
pub enum Order {
    Settle(Tag, Settlement, Option<Token>),
    /// Commit what is settled now, without waiting for the answer to the last commit.
    Flush,
}

/// An answer that the consumer was waiting for.
enum Reply {
    Fetched(NodeId, Vec<Fetched>),
    /// The topic's partitions as they are now.
    Located(Vec<Partition>),
    Committed(Answer<()>, Vec<Token>),
    /// The generation that asked, and whether the group is rebalancing.
    Beat(i32, bool),
    DeadLettered(Job, Option<Token>),
}

struct Consumer {
    context: LinkContext,
    membership: Membership,
    publisher: UnboundedSender<Publish>,
    most_attempts: Option<u32>,
    partitions: Vec<Partition>,
    leaders: BTreeMap<NodeId, Arc<Wire>>,
    window: Window,
    replies: FuturesUnordered<BoxFuture<'static, Answer<Reply>>>,
    fetching: BTreeSet<NodeId>,
    committing: usize,
    dead_lettering: usize,
    /// Answered by the next commit.
    acks: Vec<Token>,
    /// When a rebalance that has begun will wait no longer.
    handover: Option<Instant>,
}

/// Ends once `orders` has, and the member has committed and left.
pub async fn run(
    context: LinkContext,
    (subscription, token): (Subscription, Token),
    publisher: UnboundedSender<Publish>,
    mut orders: UnboundedReceiver<Order>,
) -> Answer<()> {
    let events = context.events.clone();
    let mut consumer = match Consumer::subscribe(context, subscription, publisher).await {
        Err(Refused(why)) => {
            events.refuse(Some(token), why);
            return Ok(());
        }
        outcome => outcome?,
    };
    events.emit(LinkEvent::Done(token));
    consumer.serve(&mut orders).await?;
    consumer.leave().await
}

impl Consumer {
    async fn subscribe(
        context: LinkContext,
        subscription: Subscription,
        publisher: UnboundedSender<Publish>,
    ) -> Answer<Self> {
        if subscription.selector.is_some() {
            return Err(Refused("Kafka has no selectors".into()));
        }
        let (queue, nodes) = (Queue::parse(&subscription.queue)?, &context.nodes);
        let partitions = nodes.led_partitions(&queue.topic, Lane::Fetch).await?;
        let mut leaders = BTreeMap::new();
        for &Partition { leader, .. } in &partitions {
            leaders.insert(leader, nodes.wire(leader, Lane::Fetch).await?);
        }
        let mut consumer = Self {
            most_attempts: policy::most_attempts(nodes, partitions[0].leader).await?,
            membership: Membership::new(context.clone(), queue),
            context,
            publisher,
            partitions,
            leaders,
            window: Window::new(subscription.window, subscription.ack),
            replies: FuturesUnordered::new(),
            fetching: BTreeSet::new(),
            committing: 0,
            dead_lettering: 0,
            acks: Vec::new(),
            handover: None,
        };
        consumer.membership.find_coordinator().await?;
        consumer.join().await?;
        Ok(consumer)
    }

    async fn join(&mut self) -> Answer<()> {
        self.commit();
        let own = self.membership.join(&self.partitions).await?;
        self.handover = None;
        if !self.window.keep_only(&own) {
            return Err(Unreachable("the group took away a partition with work in hand".into()));
        }
        let (nodes, queue) = (&self.context.nodes, &self.membership.queue);
        let gained = Vec::from_iter(own.into_iter().filter(|&index| !self.window.has(index)));
        let unread =
            if self.context.memory.kind(queue) == Kind::Latest { Edge::End } else { Edge::Start };
        // A leader may have moved since the link began, and asking the old one again is no use.
        let progress = nodes.patiently(|| async {
            let mut partitions = nodes.partitions(&queue.topic).await?.unwrap_or_default();
            partitions.retain(|it| gained.contains(&it.index));
            groups::progress(nodes, queue, &partitions, unread).await
        });
        let progress = progress.await?;
        progress.into_iter().for_each(|(partition, it)| self.window.add(partition, it));
        Ok(())
    }

    async fn serve(&mut self, orders: &mut UnboundedReceiver<Order>) -> Answer<()> {
        let (mut beats, mut taken) = (interval(BEAT), Vec::new());
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut checks = interval(LEADER_CHECK);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let is_replicated = self.partitions.iter().any(|it| it.replicas > 1);
        loop {
            let (now, is_idle) =
                (Instant::now(), self.window.is_empty() && self.dead_lettering == 0);
            match self.handover {
                Some(deadline) if is_idle || deadline <= now => {
                    self.join().await?;
                    continue;
                }
                Some(_) => {}
                None => self.deliver(now),
            }
            if self.committing == 0 {
                self.commit();
            }
            self.fetch();
            let retry = self.window.next_retry().filter(|&due| due > now);
            tokio::select! {
                biased;
                count = orders.recv_many(&mut taken, usize::MAX) => {
                    if count == 0 {
                        return Ok(());
                    }
                    for order in taken.drain(..) {
                        match order {
                            Order::Settle(tag, how, token) => self.settle(tag, how, token),
                            Order::Flush => self.commit(),
                        }
                    }
                }
                _ = beats.tick() => {
                    let (generation, beat) = (self.membership.seat.generation, self.membership.beat());
                    self.replies.push(async move { Ok(Reply::Beat(generation, beat.await?)) }.boxed());
                }
                _ = checks.tick(), if is_replicated => self.locate(),
                Some(reply) = self.replies.next() => self.hear(reply?)?,
                () = sleep_until(retry.unwrap_or(now)), if retry.is_some() => {}
            }
        }
    }

    fn locate(&mut self) {
        let (nodes, topic) = (self.context.nodes.clone(), self.membership.queue.topic.clone());
        let located =
            async move { Ok(Reply::Located(nodes.partitions(&topic).await?.unwrap_or_default())) };
        self.replies.push(located.boxed());
    }

    fn deliver(&mut self, now: Instant) {
        while let Some(incoming) = self.window.next(now) {
            self.context.events.emit(LinkEvent::Delivery(incoming));
        }
    }

    fn fetch(&mut self) {
        for (&node, wire) in &self.leaders {
            if self.fetching.contains(&node) {
                continue;
            }
            let led = self.partitions.iter().filter(|it| it.leader == node);
            let from = led.filter_map(|it| Some((it.index, self.window.wants(it.index)?)));
            let from = BTreeMap::from_iter(from);
            if !from.is_empty() {
                self.fetching.insert(node);
                let fetched = log::fetch(wire, &self.membership.queue.topic, from, FETCH_WAIT);
                self.replies.push(async move { Ok(Reply::Fetched(node, fetched.await?)) }.boxed());
            }
        }
    }

    fn commit(&mut self) {
        let commits = self.window.take_commits();
        if commits.is_empty() {
            return;
        }
        let Membership { coordinator, queue, seat, .. } = &self.membership;
        let (outcome, acks) =
            (groups::commit(coordinator, queue, seat, commits), mem::take(&mut self.acks));
        self.committing += 1;
        self.replies.push(async move { Ok(Reply::Committed(outcome.await, acks)) }.boxed());
    }

    fn settle(&mut self, tag: Tag, how: Settlement, token: Option<Token>) {
        let Some(job) = self.window.take(&tag, how) else {
            return self.context.events.refuse(token, "this member holds no such record".into());
        };
        self.handover = self.handover.map(|_| Instant::now() + HANDOVER_PATIENCE);
        match how {
            Settlement::Ack => self.ack(&job, token),
            Settlement::Reject => self.dead_letter(job, "rejected", token),
            Settlement::Nack if self.most_attempts.is_some_and(|most| job.attempts >= most) => {
                self.dead_letter(job, "delivery_limit", token);
            }
            Settlement::Nack => {
                self.window.retry(job, Instant::now() + REDELIVERY_DELAY);
                token.into_iter().for_each(|it| self.context.events.emit(LinkEvent::Done(it)));
            }
        }
    }

    fn ack(&mut self, job: &Job, token: Option<Token>) {
        self.window.finish(job);
        self.acks.extend(token);
        if self.context.itemised {
            self.commit();
        }
    }

    /// The record is committed only once its copy is stored.
    fn dead_letter(&mut self, job: Job, reason: &str, token: Option<Token>) {
        let (queue, mut record) = (&self.membership.queue, job.record.clone());
        record.set_header("DEAD_LETTER_REASON", reason.to_owned());
        record.set_header("REAL_TOPIC", queue.name());
        let (waiter, stored) = oneshot::channel();
        let (queue, waiter) = (queue.dead_letters().name().into(), Waiter::Consumer(waiter));
        let _ = self.publisher.send(Publish { queue, record, is_replicated: true, waiter });
        self.dead_lettering += 1;
        self.replies.push(Box::pin(async move {
            let outcome = stored.await.unwrap_or(Err("the connection ended".to_owned()));
            outcome.map_err(|why| Unreachable(format!("a dead letter was not stored: {why}")))?;
            Ok(Reply::DeadLettered(job, token))
        }));
    }

    fn hear(&mut self, reply: Reply) -> Answer<()> {
        let events = &self.context.events;
        match reply {
            Reply::Fetched(node, partitions) => {
                self.fetching.remove(&node);
                partitions.into_iter().for_each(|fetched| self.window.fill(fetched));
            }
            Reply::Located(now) => {
                if now.iter().zip(&self.partitions).any(|(now, then)| now.leader != then.leader) {
                    return Err(Unreachable("a partition has another leader".into()));
                }
            }
            Reply::Committed(outcome, acks) => {
                self.committing -= 1;
                for token in acks {
                    match &outcome {
                        Ok(()) => events.emit(LinkEvent::Done(token)),
                        Err(Refused(why)) => events.refuse(Some(token), why.clone()),
                        Err(Unreachable(_)) => {}
                    }
                }
                outcome.map_err(|why| Unreachable(format!("a commit failed: {why}")))?;
            }
            Reply::Beat(generation, true) if generation == self.membership.seat.generation => {
                self.handover.get_or_insert(Instant::now() + HANDOVER_PATIENCE);
            }
            Reply::Beat(..) => {}
            Reply::DeadLettered(job, token) => {
                self.dead_lettering -= 1;
                self.ack(&job, token);
            }
        }
        Ok(())
    }

    async fn leave(mut self) -> Answer<()> {
        while self.dead_lettering > 0
            && let Some(reply) = self.replies.next().await
        {
            self.hear(reply?)?;
        }
        self.commit();
        // The coordinator answers in order, so every commit has had its answer by then.
        self.membership.leave().await?;
        while let Some(reply) = arrived(&mut self.replies) {
            if let Ok(reply @ Reply::Committed(..)) = reply {
                self.hear(reply)?;
            }
        }
        Ok(())
    }
}
