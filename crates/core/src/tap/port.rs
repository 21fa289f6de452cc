//! Where the tap listens and whom it admits. Its port can refuse connections and yet stay its own.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use ipnet::IpNet;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    time::sleep,
};

const BACKLOG: u32 = 1024;
/// The pause after a failed accept, which usually means that descriptors have run out.
pub const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

/// An address of this machine, and the networks whose clients are served there.
///
/// A tap may lend the run's login, or lead to a database that listens only on loopback.
#[derive(Clone)]
pub struct Interface {
    pub address: IpAddr,
    networks: Arc<[IpNet]>,
}

impl Interface {
    pub fn loopback() -> Self {
        Self::open(Ipv4Addr::LOCALHOST.into())
    }

    /// For this machine itself, and for these networks.
    pub fn only_for(address: IpAddr, networks: impl IntoIterator<Item = IpNet>) -> Self {
        Self { address, networks: networks.into_iter().chain([address.into()]).collect() }
    }

    fn open(address: IpAddr) -> Self {
        Self::only_for(address, IpNet::new(address, 0))
    }

    /// On any free port.
    pub fn listen(&self) -> Result<(Port, Listener)> {
        let listening = Port::reserve(self).and_then(|port| port.listen().map(|it| (port, it)));
        listening.with_context(|| format!("cannot listen on {}", self.address))
    }
}

/// A port that nobody else can take. It refuses connections unless a listener of its own is open.
pub struct Port {
    pub address: SocketAddr,
    interface: Interface,
    _reservation: Option<TcpSocket>,
}

impl Port {
    pub(super) fn reserve(on: &Interface) -> io::Result<Self> {
        let socket = socket_for(on.address)?;
        socket.bind((on.address, 0).into())?;
        // Only now, or the system could choose a port that another tap shares in this way.
        socket.set_reuseport(true)?;
        // BSD's stack would leave a connection to a bound port unanswered, not refuse it.
        let (address, interface) = (socket.local_addr()?, on.clone());
        Ok(Self { address, interface, _reservation: cfg!(target_os = "linux").then_some(socket) })
    }

    /// For a container in which nothing else runs, and which only its own network reaches.
    pub(super) fn fixed(address: SocketAddr) -> Self {
        Self { address, interface: Interface::open(address.ip()), _reservation: None }
    }

    pub(super) fn listen(&self) -> io::Result<Listener> {
        let socket = socket_for(self.address.ip())?;
        socket.set_reuseport(true)?;
        socket.bind(self.address)?;
        Ok(Listener { tcp: socket.listen(BACKLOG)?, networks: self.interface.networks.clone() })
    }
}

/// A listening socket that hangs up on any client from outside its interface's networks.
pub struct Listener {
    tcp: TcpListener,
    networks: Arc<[IpNet]>,
}

impl Listener {
    pub async fn accept(&self) -> (TcpStream, SocketAddr) {
        loop {
            match self.tcp.accept().await {
                Ok((client, peer)) if self.networks.iter().any(|it| it.contains(&peer.ip())) => {
                    return (client, peer);
                }
                Ok(_) => {}
                Err(_) => sleep(ACCEPT_BACKOFF).await,
            }
        }
    }
}

fn socket_for(address: IpAddr) -> io::Result<TcpSocket> {
    if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }
}

// Other systems have only one loopback address.
#[cfg(all(test, target_os = "linux"))]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn only_this_machine_and_the_given_networks_are_served() {
        let network = "127.0.1.0/24".parse().unwrap();
        let interface = Interface::only_for(Ipv4Addr::LOCALHOST.into(), [network]);
        let (port, listener) = interface.listen().unwrap();
        let mut clients = Vec::new();
        for from in ["127.0.2.9:0", "127.0.1.9:0", "127.0.0.1:0"] {
            let socket = TcpSocket::new_v4().unwrap();
            socket.bind(from.parse().unwrap()).unwrap();
            clients.push(socket.connect(port.address).await.unwrap());
        }
        for served in &clients[1..] {
            assert_eq!(listener.accept().await.1, served.local_addr().unwrap());
        }
        assert_eq!(clients[0].read(&mut [0]).await.unwrap(), 0);
    }
}
