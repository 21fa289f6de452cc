//! The variables that tell a worker where to connect.

use super::trust::Trust;
use crate::{
    broker::{ClientNames, Endpoint, TlsFiles},
    scenario::{
        spec::Worker,
        template::{self, VARIABLES},
    },
};

/// Which worker is being started, and on which queues, as its client names them.
pub struct Assignment<'a> {
    pub spec: &'a Worker,
    pub input: &'a str,
    pub output: &'a str,
    pub names: &'a ClientNames,
    pub replica: u32,
}

/// `host` is this machine as the worker knows it, with the ports of its tap and its stub.
/// `dependencies` lead to the taps of those, and replace the user's own values.
pub fn of(
    worker: &Assignment<'_>,
    broker: &Endpoint,
    host: &str,
    [tap, stub]: [u16; 2],
    dependencies: &[(String, String)],
    trust: Option<&Trust>,
) -> Vec<(String, String)> {
    let tls = trust.map(|_| TlsFiles::default());
    let via = Endpoint { host: host.to_owned(), port: tap, tls, ..broker.clone() };
    let values: [String; VARIABLES.len()] = [
        via.url_with_password(),
        via.host.clone(),
        tap.to_string(),
        via.user.unwrap_or_default(),
        via.password.unwrap_or_default(),
        via.vhost.unwrap_or("/".to_owned()),
        trust.map(Trust::bundle).unwrap_or_default(),
        worker.input.to_string(),
        worker.names.group.clone().unwrap_or_default(),
        worker.output.to_string(),
        worker.names.dead_queue.clone().unwrap_or_default(),
        format!("http://{host}:{stub}"),
        worker.replica.to_string(),
    ];
    let standard: Vec<_> = VARIABLES.map(str::to_owned).into_iter().zip(values).collect();
    let value_of = |wanted: &str| {
        let found = standard.iter().find(|(name, _)| name == wanted);
        found.map(|(_, value)| value.clone()).unwrap_or_default()
    };
    let own = worker.spec.env.0.iter().map(|(name, value)| (&name.value, &value.value));
    let own = (own.chain(dependencies.iter().map(|(name, value)| (name, value))))
        .map(|(name, value)| (name.clone(), template::fill(value, value_of).into_owned()));
    // Python would otherwise keep its lines from a pipe, and lose them to SIGKILL.
    let unbuffered = ("PYTHONUNBUFFERED".to_owned(), "1".to_owned());
    let trusting = trust.into_iter().flat_map(Trust::variables);
    [unbuffered].into_iter().chain(trusting).chain(standard.iter().cloned()).chain(own).collect()
}
