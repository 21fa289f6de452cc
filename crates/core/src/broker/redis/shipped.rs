//! The shipped Redis.

use anyhow::{Error, Result, bail};

use super::{
    PROTOCOL,
    driver::capabilities,
    policy::{KEY, Retry, Settings},
};
use crate::{
    broker::shipped::{CLIENT_PORT, ConfigFiles, Node, Port, Shipped, text},
    model::policy::Policy,
};

pub static REDIS: Shipped = Shipped {
    name: "redis",
    protocol: &PROTOCOL,
    folder: "redis",
    nodes: &[Node { service: "redis", name: "redis" }],
    ports: &[Port { name: CLIENT_PORT, published: Some(6379) }],
    admin_path: None,
    replaceable: &["redis.conf", "policy.redis"],
    local_needs: "redis-server 7 or later, or micromamba",
    capabilities: || {
        capabilities(&settings(include_str!("../../../../../broker-config/redis/redis.conf")))
    },
    blocks_producers: false,
    policy,
};

/// Redis's defaults, and then the file's lines, of which the last counts.
fn settings(conf: &str) -> Settings {
    let lines = ["appendonly no", "appendfsync everysec"].into_iter().chain(conf.lines());
    let pairs = lines.filter_map(|line| match &shlex::split(&line.to_lowercase())?[..] {
        [name, value] => Some((name.clone(), value.clone())),
        _ => None,
    });
    Settings(pairs.collect())
}

fn policy(files: &ConfigFiles) -> Result<Policy> {
    let words = Vec::from_iter(text(files, "policy.redis")?.split_whitespace());
    let ["HSET", KEY, fields @ ..] = &words[..] else {
        bail!("policy.redis must be one command: HSET {KEY} FIELD VALUE ...");
    };
    let field =
        |name: &str| Some(fields.chunks(2).find(|it| it[0] == name)?.get(1).map_or("", |it| it));
    let retry = Retry::of(field).map_err(Error::msg)?;
    Ok(settings(text(files, "redis.conf")?).policy(retry, None, None))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::policy::Attempts;

    const CONF: &str = include_str!("../../../../../broker-config/redis/redis.conf");
    const RULES: &str = include_str!("../../../../../broker-config/redis/policy.redis");

    fn committed(conf: &str, rules: &str) -> Result<Policy> {
        let files = [("redis.conf", conf), ("policy.redis", rules)];
        policy(&files.map(|(name, text)| (name.into(), text.into())).into())
    }

    #[test]
    fn the_shipped_policy_is_that_of_the_other_brokers() {
        let it = committed(CONF, RULES).unwrap();
        assert_eq!((it.persistent, it.sync_interval_ms, it.evicts), (Some(true), Some(0), None));
        assert_eq!((it.attempts, it.redelivery_delay_ms), (Some(Attempts::AtMost(10)), Some(200)));
    }

    #[test]
    fn edits_are_seen() {
        let with = |lines: &str| committed(&format!("{CONF}{lines}"), RULES).unwrap();
        assert_eq!(committed("", RULES).unwrap().persistent, Some(false));
        assert_eq!(with("APPENDONLY \"no\" # off").persistent, Some(false));
        assert_eq!(with("maxmemory-policy allkeys-lru").evicts, None);
        assert!(with("maxmemory 1gb\nmaxmemory-policy allkeys-lru").evicts.is_some());
        for bad in ["FLUSHALL", &RULES.replace("10", "ten")] {
            assert!(committed(CONF, bad).unwrap_err().to_string().contains(KEY));
        }
    }
}
