//! What a run's workers declare on a shipped broker, noted so that it can be removed.

use std::{collections::BTreeSet, sync::Mutex, time::Duration};

use anyhow::{Result, ensure};
use tokio::time::{Instant, sleep};

use super::{
    Home,
    journal::{self, Entry, Undo},
};
use crate::{
    broker::{BrokerError, Catalog, Driver, Entity, ask},
    sync::lock,
};

/// A broker goes on counting a dead worker's consumers for a moment.
const IN_USE_PATIENCE: Duration = Duration::from_secs(3);
const IN_USE_POLL: Duration = Duration::from_millis(100);

/// The entities that a run's workers have added to the broker. It notes none until told to watch.
#[derive(Default)]
pub struct Declared(Mutex<Option<Watch>>);

struct Watch {
    home: Home,
    broker: String,
    before: BTreeSet<Entity>,
    added: BTreeSet<Entity>,
    entry: Option<Entry>,
}

impl Declared {
    /// Call it before any worker starts. `broker` is the lease's key.
    pub async fn watch(&self, home: &Home, broker: String, driver: &dyn Driver) -> Result<()> {
        let Some(catalog) = driver.catalog() else { return Ok(()) };
        let before = ask("list the queues and exchanges", catalog.entities()).await?;
        let (home, added) = (home.clone(), BTreeSet::new());
        *lock(&self.0) = Some(Watch { home, broker, before, added, entry: None });
        Ok(())
    }

    /// Call it before the request reaches the broker.
    pub fn note(&self, entity: &Entity) -> Result<()> {
        let mut watch = lock(&self.0);
        let Some(watch) = &mut *watch else { return Ok(()) };
        if !watch.before.contains(entity) && watch.added.insert(entity.clone()) {
            let (broker, entities) = (watch.broker.clone(), watch.added.clone());
            let entry = journal::record(&watch.home, &Undo::RemoveDeclared { broker, entities })?;
            watch.entry.replace(entry).into_iter().for_each(Entry::done);
        }
        Ok(())
    }

    /// Once the workers have stopped, removes what they added, or with `keep` leaves it for good.
    /// After an error the next run on this broker tries again.
    pub async fn finish(&self, driver: &dyn Driver, keep: bool) -> Result<()> {
        let watch = lock(&self.0).take();
        let Some(Watch { added, entry: Some(entry), .. }) = watch else { return Ok(()) };
        if keep {
            entry.done();
            return Ok(());
        }
        remove(driver, entry, &added).await
    }
}

/// What someone else has begun to use is theirs, so the entry is done with even if that stays.
pub(super) async fn remove(
    driver: &dyn Driver,
    entry: Entry,
    entities: &BTreeSet<Entity>,
) -> Result<()> {
    let Some(catalog) = driver.catalog() else { return Ok(()) };
    let deadline = Instant::now() + IN_USE_PATIENCE;
    let left = loop {
        let left = ask("remove what the worker declared", sweep(catalog, entities)).await?;
        if left.is_empty() || Instant::now() > deadline {
            break left;
        }
        sleep(IN_USE_POLL).await;
    };
    entry.done();
    ensure!(left.is_empty(), "what the worker declared is in use, and stays:\n{}", left.join("\n"));
    Ok(())
}

/// Gives each refusal.
async fn sweep(
    catalog: &dyn Catalog,
    entities: &BTreeSet<Entity>,
) -> Result<Vec<String>, BrokerError> {
    let (mut refusals, mut used_queues) = (Vec::new(), BTreeSet::new());
    let present = catalog.entities().await?;
    for entity in entities.iter().filter(|it| present.contains(it)) {
        if matches!(entity, Entity::Binding { to, to_exchange: false, .. } if used_queues.contains(to))
        {
            continue;
        }
        match catalog.remove(entity).await {
            Err(BrokerError::Refused(why)) => {
                refusals.push(format!("{entity}: {why}"));
                if let Entity::Queue(name) = entity {
                    used_queues.insert(name.clone());
                }
            }
            outcome => outcome?,
        }
    }
    Ok(refusals)
}
