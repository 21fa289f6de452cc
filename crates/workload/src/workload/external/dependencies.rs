//! Puts a tap between a worker and each service that it depends on.

use std::{env, net::ToSocketAddrs, sync::Arc};

use anyhow::{Context, Result};

use super::database_url::DatabaseUrl;
use crate::{
    scenario::{
        address::Address,
        spec::{Evidence, Worker},
    },
    tap::{DependencyAddress, DependencyTap, Interface, TurnObserver},
};

pub const DATABASE_URL: &str = "DATABASE_URL";

/// Names and values, to be laid over the worker's environment.
type Variables = Vec<(String, String)>;

/// Gives the taps, and the variables that lead the worker to them. `host` is this machine as the
/// worker knows it. `observer` is given each tap's name: its variable's, or `database`.
pub fn start(
    spec: &Worker,
    taps_database: bool,
    listens_on: &Interface,
    host: &str,
    observer: impl Fn(&str) -> Arc<dyn TurnObserver>,
) -> Result<(Vec<DependencyTap>, Variables)> {
    let (mut taps, mut variables) = (Vec::new(), Vec::new());
    let mut tap = |name: &str, to| {
        let tap = DependencyTap::start(listens_on, to, observer(name))?;
        let port = tap.address().port();
        taps.push(tap);
        anyhow::Ok(port)
    };
    for (name, text) in &spec.dependencies.0 {
        let address = Address::parse(text).with_context(|| format!("{} has no address", **name))?;
        let port = tap(name, DependencyAddress::Tcp(address.host.to_owned(), address.port))?;
        variables.push((name.value.clone(), address.moved_to(host, port)));
    }
    let is_wanted = taps_database && variables.iter().all(|(name, _)| name != DATABASE_URL);
    let text = variable(spec, DATABASE_URL).filter(|_| is_wanted);
    let Some(url) = text.as_deref().and_then(DatabaseUrl::parse) else {
        return Ok((taps, variables));
    };
    let sslmode = url.setting("sslmode").or_else(|| variable(spec, "PGSSLMODE"));
    // The certificate does not name the tap, so a correct worker could not connect.
    let checks_name = sslmode.as_deref() == Some("verify-full");
    let address = url.address(|name| variable(spec, name));
    if let Some(address) = address.filter(|it| !checks_name && is_known_here(spec, it)) {
        variables.push((DATABASE_URL.to_owned(), url.moved_to(host, tap("database", address)?)));
        // The evidence is read without TLS, so the server allows that, and statements get labels.
        if sslmode.is_none() && matches!(*spec.evidence, Evidence::Postgres(_)) {
            variables.push(("PGSSLMODE".to_owned(), "disable".to_owned()));
        }
    }
    Ok((taps, variables))
}

/// As the worker would see it.
pub fn variable(spec: &Worker, wanted: &str) -> Option<String> {
    let own = spec.env.0.iter().find(|(name, _)| name.value == wanted);
    let value = own.map(|(_, value)| value.value.clone()).or_else(|| env::var(wanted).ok());
    value.filter(|it| !it.is_empty())
}

/// A compose service may know its database by a name that only its own network resolves.
fn is_known_here(spec: &Worker, address: &DependencyAddress) -> bool {
    match (&spec.compose, address) {
        (Some(_), DependencyAddress::Tcp(host, port)) => (&**host, *port).to_socket_addrs().is_ok(),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;
    use tokio::net::TcpListener;

    use super::*;
    use crate::{
        scenario::{self, Inputs, Source},
        tap::{Turn, TurnFate},
    };

    struct Passes;

    #[async_trait]
    impl TurnObserver for Passes {
        async fn before(&self, _: Turn<'_>) -> TurnFate {
            TurnFate::Pass(0)
        }

        async fn after(&self, _: u64) -> bool {
            true
        }
    }

    #[tokio::test]
    async fn each_variable_leads_to_its_tap_and_keeps_all_but_its_address() {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let real = server.local_addr().unwrap().to_string();
        let cases = [
            ("postgres://u@REAL/a", true, "DATABASE_URL=postgres://u@tap:P/a PGSSLMODE=disable"),
            (
                "postgres://REAL?sslmode=require",
                true,
                "DATABASE_URL=postgres://tap:P?sslmode=require",
            ),
            ("postgres://REAL?sslmode=verify-full", true, ""),
            ("postgres://REAL/a", false, ""),
            ("mysql://REAL/a", true, ""),
        ];
        for (url, taps_database, added) in cases {
            let text = format!(
                "name: a\nsteps: [publish: {{ to: work, count: 1 }}, drain]\nroutes:\n work:\n  worker:
                  env: {{ DATABASE_URL: '{url}', PGSSLMODE: '' }}
                  evidence: {{ postgres: query }}
                  dependencies: {{ A: REAL, B: 'redis://:p@w@REAL/0' }}"
            );
            let source =
                Source { name: "a".into(), text: text.replace("REAL", &real), folder: None };
            let plan = scenario::load(&source, &Inputs::default()).unwrap();
            let (spec, on) = (plan.routes[0].worker.as_ref().unwrap(), &Interface::loopback());
            let (taps, variables) =
                start(spec, taps_database, on, "tap", |_| Arc::new(Passes)).unwrap();
            let wanted = format!("A=tap:P B=redis://:p@w@tap:P/0 {added}");
            let wanted = taps.iter().fold(wanted, |text, tap| {
                text.replacen(":P", &format!(":{}", tap.address().port()), 1)
            });
            let given = Vec::from_iter(variables.iter().map(|(name, it)| format!("{name}={it}")));
            assert_eq!(given.join(" "), wanted.trim());
        }
    }
}
