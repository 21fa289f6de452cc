//! The kinds of fault, and the settings that each takes.

use std::fmt;

use super::Fault;
use crate::scenario::At;

macro_rules! kinds {
    ($($kind:ident $key:ident: [$($setting:literal),*],)*) => {
        /// What a fault does. Each kind is a key of [`Fault`].
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum FaultKind { $($kind),* }

        impl FaultKind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            pub fn key(self) -> &'static str {
                match self { $(Self::$kind => stringify!($key)),* }
            }

            /// Besides `when` and `repeat`, which all take.
            pub fn settings(self) -> &'static [&'static str] {
                match self { $(Self::$kind => &[$($setting),*]),* }
            }
        }

        impl Fault {
            /// The kinds that are given, each with its target. A key with no kind does not compile.
            pub fn kinds(&self) -> Vec<(FaultKind, &At<String>)> {
                let Self {
                    $($key,)* when: _, lasts: _, repeat: _, direction: _, by: _, rate: _, frames: _,
                    every: _, limit: _,
                } = self;
                let all = [$((FaultKind::$kind, $key)),*];
                all.into_iter().filter_map(|(kind, it)| Some((kind, it.as_ref()?))).collect()
            }
        }
    };
}

kinds! {
    Pause pause: ["for"],
    Terminate terminate: ["for"],
    Kill kill: ["for"],
    Restart restart: [],
    Reset reset: [],
    BlackHole black_hole: ["for", "direction"],
    HalfOpen half_open: [],
    Delay delay: ["for", "by", "direction", "frames", "every", "limit"],
    Bandwidth bandwidth: ["for", "rate", "direction"],
    Drop drop: ["for", "frames", "every", "limit"],
    Pressure pressure: ["for"],
    Partition partition: ["for"],
    Cancel cancel: [],
    Duplicate duplicate: ["limit"],
    DependencyError dependency_error: ["for"],
    KillChild kill_child: [],
}

impl FaultKind {
    /// It is over as soon as it has landed.
    pub fn is_instant(self) -> bool {
        !self.settings().contains(&"for")
    }
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.key())
    }
}
