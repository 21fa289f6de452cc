//! The brokers that tests share. `scripts/test.sh` keeps them warm; otherwise they start on demand.

use std::{env, ops::Deref, path::PathBuf, thread};

use ackcheck::{
    broker::{
        Endpoint,
        shipped::{LOGIN_PORT, PASSWORD, USER},
    },
    host::{self, Home, Lease, Request},
};

/// The `ACKCHECK_HOME` of the shared brokers. A run there that faults a broker waits for every
/// [`SharedBroker`] of that name to be dropped, its own test's included.
pub fn shared_home() -> PathBuf {
    let fallback = || PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("home");
    env::var_os("ACKCHECK_HOME").map_or_else(fallback, PathBuf::from)
}

/// A lease that other tests hold too: use queue names of your own.
pub struct SharedBroker(Option<Lease>);

/// A test of any broker but Artemis is marked `#[ignore = "needs --all"]`.
pub fn broker(name: &str) -> SharedBroker {
    SharedBroker(Some(block_on(async || {
        let request = Request { broker: name.to_owned(), ..Request::default() };
        host::acquire(&Home::at(shared_home()).unwrap(), request, &|_| {}).await.unwrap()
    })))
}

impl SharedBroker {
    /// Where it takes a login, if its usual port takes none.
    pub fn guarded(&self) -> Option<Endpoint> {
        let (user, password) = (Some(USER.to_owned()), Some(PASSWORD.to_owned()));
        Some(Endpoint { port: self.port(LOGIN_PORT)?, user, password, ..self.endpoint.clone() })
    }
}

impl Deref for SharedBroker {
    type Target = Lease;

    fn deref(&self) -> &Lease {
        self.0.as_ref().unwrap()
    }
}

impl Drop for SharedBroker {
    fn drop(&mut self) {
        let lease = self.0.take().unwrap();
        let released = block_on(async || lease.release(false).await);
        if !thread::panicking() {
            released.unwrap();
        }
    }
}

/// On a thread of its own, so that it works inside and outside a runtime.
fn block_on<T: Send>(work: impl AsyncFnOnce() -> T + Send) -> T {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.unwrap().block_on(work())
    };
    thread::scope(|scope| scope.spawn(run).join().unwrap())
}
