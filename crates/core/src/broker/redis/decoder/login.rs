//! Puts the broker's login and database in the place of a client's own, if it has any.

use bytes::Bytes;

use super::{RedisDecoder, control, reply::Awaited};
use crate::broker::{
    Endpoint,
    decoder::Side,
    redis::{connection::login, resp},
};

/// The commands that are yet to go before the client's first.
pub struct Login(Vec<Bytes>);

impl Login {
    pub fn new(broker: &Endpoint) -> Self {
        let select = broker.vhost.as_deref().map(|database| resp::command(&["SELECT", database]));
        Self(login(broker).map(|auth| resp::command(&auth)).into_iter().chain(select).collect())
    }
}

impl RedisDecoder {
    /// Gives what is to be sent in the place of this command, and its reply, if it logs in.
    pub(super) fn log_in(&mut self, name: &[u8], arguments: &[Bytes]) -> Option<(Bytes, Awaited)> {
        for command in std::mem::take(&mut self.login.as_mut()?.0) {
            self.awaited.push_back(Awaited::Replaced(control(Bytes::new())));
            self.emit(Side::Client, control(command));
        }
        match name {
            b"AUTH" | b"SELECT" if self.multi.is_none() => {
                let reply = Awaited::Replaced(control(Bytes::from_static(b"+OK\r\n")));
                Some((resp::command(&["PING"]), reply))
            }
            b"HELLO" => {
                let at = arguments.iter().position(|it| it.eq_ignore_ascii_case(b"AUTH"))?;
                let rest = [&arguments[..at], arguments.get(at + 3..)?].concat();
                Some((resp::command(&rest), Awaited::Complaint))
            }
            _ => None,
        }
    }
}
