//! An in-process TCP proxy that knows where frames end, and so can misplace chosen ones.

mod dependency;
mod detour;
mod lane;
mod observer;
mod port;
mod pump;
mod relay;
mod rule;
mod tls;
mod upstream;

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, Weak},
    time::Duration,
};

use anyhow::Result;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::{self, oneshot},
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::{either::Either, task::AbortOnDropHandle};

pub use self::{
    dependency::{DependencyTap, Turn, TurnFate, TurnObserver, Upstream as DependencyAddress},
    observer::{ConnectionObserver, ObserverFactory, Passage},
    port::{Interface, Listener, Port},
    relay::relay,
    rule::{FrameAction, Rule, RuleGuard},
    tls::Identity,
    upstream::Outage,
};
use self::{
    detour::Detours,
    port::ACCEPT_BACKOFF,
    pump::{Pump, Setup},
    rule::{Active, Rules},
    tls::Client,
    upstream::Upstream,
};
use crate::{
    broker::{
        Endpoint, Protocol,
        decoder::{Decoder, Memory, Reroute, Side},
    },
    sync::lock,
};

/// In bytes. Pulsar's, at 13, is the longest of any protocol.
const LONGEST_HEARTBEAT: usize = 16;
/// How long a client that cannot be carried to the broker is given to speak first.
const GREETING_PATIENCE: Duration = Duration::from_secs(1);
const IDLE_POLL: Duration = Duration::from_millis(5);

/// What a tap offers a client beyond the plain broker.
#[derive(Clone, Default)]
pub struct Front {
    /// TLS, for a client that begins with a handshake.
    pub tls: Option<Identity>,
    /// Any login and virtual host will do: the broker's own take their place.
    pub takes_any_login: bool,
}

/// Takes connections and carries them to the broker. Dropping it cuts them.
pub struct Tap {
    address: SocketAddr,
    shared: Arc<Shared>,
    upstream: Arc<Upstream>,
    detours: Arc<Detours>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    protocol: &'static Protocol,
    memory: Memory,
    tls: Option<Identity>,
    /// Whose login takes the place of a client's.
    login: Option<Endpoint>,
    detours: Weak<Detours>,
    rules: sync::watch::Sender<Rules>,
    observers: Option<Arc<dyn ObserverFactory>>,
    /// A way to end each connection.
    open: Mutex<Vec<oneshot::Sender<Cut>>>,
    /// Those of them that have reached the broker.
    pumps: Mutex<Vec<Weak<Pump>>>,
}

#[derive(Clone, Copy)]
enum Cut {
    Reset,
    HalfOpen,
    DeadLink,
}

impl Tap {
    /// Listens on loopback.
    pub fn start(endpoint: &Endpoint) -> Result<Self> {
        Self::with_front(endpoint, &Interface::loopback(), None, Front::default())
    }

    /// The same, with its connections observed.
    pub fn observed(endpoint: &Endpoint, observers: Arc<dyn ObserverFactory>) -> Result<Self> {
        Self::with_front(endpoint, &Interface::loopback(), Some(observers), Front::default())
    }

    pub fn with_front(
        endpoint: &Endpoint,
        on: &Interface,
        observers: Option<Arc<dyn ObserverFactory>>,
        front: Front,
    ) -> Result<Self> {
        let (port, listener) = on.listen()?;
        let address = port.address;
        let (upstream, detours) = (
            Arc::new(Upstream::new(endpoint)),
            Arc::new(Detours::new(endpoint, on, address.port())),
        );
        let shared = Arc::new(Shared {
            protocol: endpoint.protocol,
            memory: Memory::default(),
            tls: front.tls,
            login: front.takes_any_login.then(|| endpoint.clone()),
            detours: Arc::downgrade(&detours),
            rules: sync::watch::Sender::default(),
            observers,
            open: Mutex::default(),
            pumps: Mutex::default(),
        });
        let task = tokio::spawn(accept(port, listener, shared.clone(), upstream.clone()));
        Ok(Self { address, shared, upstream, detours, _task: AbortOnDropHandle::new(task) })
    }

    /// The host that the client is told, wherever the broker names itself or another node.
    pub fn known_as(&self, host: &str) {
        host.clone_into(&mut lock(&self.detours.host));
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The broker is about to be stopped. Until the guard is dropped, connections are refused.
    pub fn outage(&self) -> Outage {
        self.upstream.outage()
    }

    /// Has every frame that a [`ConnectionObserver`] holds offered to it again.
    pub fn wake(&self) {
        self.shared.rules.send_modify(|_| {});
    }

    /// Returns once every connection has ended. A client that has gone leaves last words behind.
    pub async fn idle(&self) {
        while !self.shared.open_connections().is_empty() {
            sleep(IDLE_POLL).await;
        }
    }

    /// The rule is in force when this returns: no further byte escapes it.
    pub fn apply(&self, rule: Rule) -> RuleGuard {
        let mut open = self.shared.open_connections();
        let connections = if rule == Rule::Cancel { self.shared.cancel() } else { open.len() };
        let active = Active::new(rule, connections);
        let cut = match rule {
            Rule::Reset => Some(Cut::Reset),
            Rule::HalfOpen => Some(Cut::HalfOpen),
            Rule::DeadLink => Some(Cut::DeadLink),
            _ => None,
        };
        if let Some(cut) = cut {
            for connection in open.drain(..) {
                let _ = connection.send(cut);
            }
        }
        self.shared.rules.send_modify(|rules| rules.0.push(active.clone()));
        RuleGuard { active, rules: self.shared.rules.clone() }
    }
}

impl Shared {
    fn open_connections(&self) -> MutexGuard<'_, Vec<oneshot::Sender<Cut>>> {
        let mut open = lock(&self.open);
        open.retain(|connection| !connection.is_closed());
        open
    }

    fn pumps(&self) -> MutexGuard<'_, Vec<Weak<Pump>>> {
        let mut pumps = lock(&self.pumps);
        pumps.retain(|pump| pump.strong_count() > 0);
        pumps
    }

    fn reroute(self: &Arc<Self>) -> Reroute {
        let shared = self.clone();
        Box::new(move |host, port| {
            shared.detours.upgrade().ok_or("the tap was stopped")?.to(&shared, host, port)
        })
    }

    /// Gives how many connections had a subscription.
    fn cancel(&self) -> usize {
        let pumps = Vec::from_iter(self.pumps().iter().filter_map(Weak::upgrade));
        pumps.iter().filter(|pump| pump.cancel()).count()
    }

    fn greets_before_tls(&self) -> bool {
        self.tls.is_some() && self.protocol.greets_before_tls
    }

    /// Such a client waits for the broker's greeting, which must tell it to begin its handshake.
    async fn greet(&self, client: &mut TcpStream, upstream: &Upstream) -> Option<()> {
        let _ = self.rules.subscribe().wait_for(Rules::admit_connections).await;
        let mut greeting = tls::greeting(&mut upstream.dial().await.ok()?).await;
        let mut decoder = (self.protocol.decoder)(false);
        decoder.expect_tls();
        client.write_all(&decoder.next(Side::Broker, &mut greeting).ok()??.bytes).await.ok()
    }

    async fn carry(
        self: &Arc<Self>,
        client: &mut Client,
        upstream: &Upstream,
    ) -> Result<(), String> {
        let mut rules = self.rules.subscribe();
        let _ = rules.wait_for(Rules::admit_connections).await;
        let mut broker = match upstream.dial().await {
            Ok(broker) => broker,
            Err(why) => {
                self.observers.iter().for_each(|observers| observers.failed(&why.to_string()));
                // Too late to refuse. A broker that dies hangs up in the handshake, whereas a reset
                // in the instant after connecting is something that clients do not expect.
                let _ = timeout(GREETING_PATIENCE, client.read(&mut [0; 4096])).await;
                return Ok(());
            }
        };
        let watch = match &self.observers {
            Some(observers) => Some(observers.connected().ok_or("the workers were stopped")?),
            None => None,
        };
        let (shared, heartbeat) = (self.clone(), rules.borrow().heartbeat());
        let (is_watched, is_tls) = (watch.is_some(), matches!(client, Either::Right(_)));
        let setup: Setup = Box::new(move |decoder: &mut dyn Decoder| {
            decoder.share(&shared.memory);
            decoder.reroute(shared.reroute());
            shared.login.iter().for_each(|broker| decoder.log_in_as(broker));
            if is_tls {
                decoder.expect_tls();
            }
            if is_watched {
                decoder.prove_acks();
            }
            heartbeat.into_iter().for_each(|interval| decoder.lower_heartbeat(interval));
        });
        let mut decoder = (self.protocol.decoder)(is_watched);
        setup(&mut *decoder);
        if self.greets_before_tls() {
            // The client has had one.
            decoder.next(Side::Broker, &mut tls::greeting(&mut broker).await)?;
        }
        let unrecognised = is_watched.then_some((self.protocol, setup));
        let pump = Arc::new(Pump::new(decoder, unrecognised, watch, rules));
        self.pumps().push(Arc::downgrade(&pump));
        pump.run(client, broker).await
    }
}

/// Listens only while the broker does, so that a client is refused as it would be without the tap.
async fn accept(port: Port, listener: Listener, shared: Arc<Shared>, upstream: Arc<Upstream>) {
    let (mut connections, mut listener) = (JoinSet::new(), Ok(listener));
    loop {
        match listener {
            Ok(listener) => tokio::select! {
                biased;
                () = upstream.gone() => {}
                () = accept_on(listener, &shared, &upstream, &mut connections) => {}
            },
            Err(_) => sleep(ACCEPT_BACKOFF).await,
        }
        upstream.back().await;
        listener = port.listen();
    }
}

async fn accept_on(
    listener: Listener,
    shared: &Arc<Shared>,
    upstream: &Arc<Upstream>,
    connections: &mut JoinSet<()>,
) {
    loop {
        let (client, _) = listener.accept().await;
        while connections.try_join_next().is_some() {}
        let (cutter, cut) = oneshot::channel();
        shared.open_connections().push(cutter);
        shared.rules.borrow().count_new_connection();
        connections.spawn(serve(client, shared.clone(), upstream.clone(), cut));
    }
}

async fn serve(
    mut tcp: TcpStream,
    shared: Arc<Shared>,
    upstream: Arc<Upstream>,
    cut: oneshot::Receiver<Cut>,
) {
    let _ = tcp.set_nodelay(true);
    if shared.greets_before_tls() && shared.greet(&mut tcp, &upstream).await.is_none() {
        return;
    }
    let mut client = match tls::accept(shared.tls.as_ref(), tcp).await {
        Ok(client) => client,
        Err(why) => {
            return shared.observers.iter().for_each(|it| it.handshake_failed(&why.to_string()));
        }
    };
    let cut = tokio::select! {
        biased;
        Ok(cut) = cut => Some(cut),
        carried = shared.carry(&mut client, &upstream) => carried.err().map(|why| {
            shared.observers.iter().for_each(|observers| observers.failed(&why));
            Cut::Reset
        }),
    };
    match cut {
        None => {}
        Some(Cut::Reset) => drop(tls::socket(&client).set_zero_linger()),
        Some(Cut::HalfOpen) => drop(tokio::io::copy(&mut client, &mut tokio::io::sink()).await),
        Some(Cut::DeadLink) => {
            while let Ok(1..=LONGEST_HEARTBEAT) = client.read(&mut [0; 4096]).await {}
            let _ = tls::socket(&client).set_zero_linger();
        }
    }
}
