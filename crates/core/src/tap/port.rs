//! The tap's own port, which can refuse connections and yet stay the tap's.

use std::{
    io,
    net::{IpAddr, SocketAddr},
};

use tokio::net::{TcpListener, TcpSocket};

const BACKLOG: u32 = 1024;

/// A port that nobody else can take. It refuses connections unless a listener of its own is open.
pub struct Port {
    pub address: SocketAddr,
    _reservation: Option<TcpSocket>,
}

impl Port {
    pub fn reserve(on: IpAddr) -> io::Result<Self> {
        let socket = socket_for(on)?;
        socket.bind((on, 0).into())?;
        // Only now, or the system could choose a port that another tap shares in this way.
        socket.set_reuseport(true)?;
        // BSD's stack would leave a connection to a bound port unanswered, not refuse it.
        let address = socket.local_addr()?;
        Ok(Self { address, _reservation: cfg!(target_os = "linux").then_some(socket) })
    }

    /// For a container in which nothing else runs.
    pub fn fixed(address: SocketAddr) -> Self {
        Self { address, _reservation: None }
    }

    pub fn listen(&self) -> io::Result<TcpListener> {
        let socket = socket_for(self.address.ip())?;
        socket.set_reuseport(true)?;
        socket.bind(self.address)?;
        socket.listen(BACKLOG)
    }
}

fn socket_for(address: IpAddr) -> io::Result<TcpSocket> {
    if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }
}
