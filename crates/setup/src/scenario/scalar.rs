//! Single values as people write them: counts, durations, sizes, shares.

use std::{borrow::Cow, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de::Error};

use crate::model::{
    identity::{Lineage, MessageId},
    text::grouped,
};

const MAX_DURATION: Duration = Duration::from_secs(24 * 3600);

pub fn whole(text: &str, least: u32, most: u32) -> Result<u32, String> {
    let number = text.trim().replace('_', "").parse().ok();
    number.filter(|number| (least..=most).contains(number)).ok_or_else(|| {
        format!("expected a whole number from {least} to {}, not `{text}`", grouped(most.into()))
    })
}

pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text.trim()) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        Ok(_) => Err(format!("`{text}` is longer than the limit of 24 hours")),
        Err(_) => Err(format!(
            "expected a duration with its unit, such as 250ms, 1.5s or 2 min, not `{text}`"
        )),
    }
}

/// A finite number that is not negative, with an optional suffix.
pub fn decimal(text: &str, suffix: &str) -> Option<f64> {
    let text = text.trim();
    let number: f64 =
        text.strip_suffix(suffix).unwrap_or(text).trim().replace('_', "").parse().ok()?;
    (number.is_finite() && number >= 0.0).then_some(number)
}

pub fn share(text: &str) -> Result<f64, String> {
    // Parsing "99.9e-2" rounds once; dividing 99.9 by 100 would round twice and miss 999/1000.
    let percent = text.trim().strip_suffix('%').map(|number| format!("{}e-2", number.trim()));
    let share = decimal(percent.as_deref().unwrap_or(text), "").filter(|&share| share <= 1.0);
    share.ok_or_else(|| format!("expected a share from 0% to 100%, not `{text}`"))
}

macro_rules! scalar {
    ($type:ty, $about:literal, $parse:expr $(, $($generics:tt)+)?) => {
        impl<'de, $($($generics)*)?> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let parse: fn(&str) -> Result<Self, String> = $parse;
                parse(&String::deserialize(deserializer)?).map_err(D::Error::custom)
            }
        }

        impl<$($($generics)*)?> JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": ["string", "number"], "title": $about })
            }
        }
    };
}

/// From 1 to `MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Count<const MAX: u32>(pub u32);
scalar!(Count<MAX>, "A whole number", |text| whole(text, 1, MAX).map(Self), const MAX: u32);

/// A count that may be 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tally(pub u32);
scalar!(Tally, "A whole number", |text| whole(text, 0, u32::MAX).map(Self));

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span(pub Duration);
scalar!(Span, "A duration, such as 250ms", |text| duration(text).map(Self));

/// At most 8 MiB, which every broker takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub usize);
scalar!(Size, "A size, such as 256 or 1MB", |text| {
    let bytes = text.trim().trim_end_matches("/s").parse::<bytesize::ByteSize>().ok();
    let bytes = bytes.map(|size| size.as_u64()).filter(|bytes| (1..=8 << 20).contains(bytes));
    bytes.map(|bytes| Self(bytes as usize)).ok_or_else(|| {
        format!("expected a size from 1 byte to 8 MiB, such as 256 or 64KB, not `{text}`")
    })
});

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Share(pub f64);
scalar!(Share, "A share, such as 40%", |text| share(text).map(Self));

/// Per second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate(pub f64);
scalar!(Rate, "Messages per second, such as 500/s", |text| {
    let rate = decimal(text, "/s").filter(|&rate| rate >= 0.01);
    rate.map(Self)
        .ok_or_else(|| format!("expected a rate of at least 0.01/s, such as 500/s, not `{text}`"))
});

/// A number of messages, or a share of those planned.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    Count(u32),
    Share(f64),
}
scalar!(Amount, "A count, or a share such as 40%", |text| match text.contains('%') {
    true => share(text).map(Self::Share),
    false => whole(text, 1, u32::MAX).map(Self::Count),
});

impl Amount {
    pub fn of(self, planned: u64) -> u64 {
        match self {
            Self::Count(count) => count.into(),
            Self::Share(share) => (share * planned as f64).round() as u64,
        }
    }
}

/// Some of a route's messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pick {
    /// Each whose place on the route is a multiple of this.
    Every(u32),
    Named(String),
}
scalar!(Pick, "`all`, `every 10`, or a message such as w7 or w7/c3", |text| {
    match (text.trim(), text.trim().strip_prefix("every ")) {
        ("all", _) => Ok(Self::Every(1)),
        (_, Some(number)) => whole(number, 1, u32::MAX).map(Self::Every),
        (name, None) => Ok(Self::Named(name.to_owned())),
    }
});

impl Pick {
    pub fn covers(&self, lineage: &Lineage, message: MessageId) -> bool {
        match self {
            Self::Every(nth) => lineage.ordinal(message).is_multiple_of(*nth),
            Self::Named(name) => lineage.find(name) == Some(message),
        }
    }
}
