//! Imports point one way, and the judging modules use no I/O, clock or runtime, so a saved history
//! gives the live findings.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;

/// A module may import only those before it.
const ORDER: &str = "sync numbered checkout model history ledger check explain analysis broker observe tap scenario host \
                     recorder workload fault run shard discover report inspect cli";

/// Each pure module, and the others that it may import.
const LAYERS: [(&str, &[&str]); 5] = [
    ("model", &[]),
    ("ledger", &["model"]),
    ("check", &["model", "ledger"]),
    ("explain", &["model", "ledger", "check"]),
    ("observe", &["model", "ledger", "broker"]),
];

/// Hash maps of the standard library are here for their order, which differs from run to run.
const IMPURE: &str = r"(?x)
    \b(fs|io|net|env|process|thread|tokio|fastrand|zstd|reqwest|nix|console)::
  | \b(Instant|SystemTime|HashMap|HashSet|async|unsafe|thread_local)\b
  | \b(e?print(ln)?|dbg)!";

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path())
}

/// The file or folder of each top-level module of every crate.
pub fn modules() -> BTreeMap<String, PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let crates = entries(&root.join("crates")).chain([root.to_owned()]);
    let paths = crates.flat_map(|it| entries(&it.join("src")));
    let named = paths.map(|path| (path.file_stem().unwrap().display().to_string(), path));
    named.filter(|(name, _)| !matches!(&**name, "lib" | "main")).collect()
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match path.file_stem().unwrap().to_str() {
        Some("tests" | "story") => Vec::new(),
        _ if path.is_dir() => entries(path).flat_map(|it| sources(&it)).collect(),
        _ => vec![path.to_owned()],
    }
}

fn impurities(code: &str, forbidden: &[String]) -> Vec<String> {
    let pattern = Regex::new(&format!(r"{IMPURE} | \b({})::", forbidden.join("|"))).unwrap();
    let shipped = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = shipped.lines().filter(|line| !line.trim_start().starts_with("//"));
    lines.filter(|line| pattern.is_match(line)).map(str::to_owned).collect()
}

#[test]
fn what_observes_and_judges_stays_pure() {
    let modules = modules();
    for (module, allowed) in LAYERS {
        let folders = modules.iter().filter(|(_, path)| path.is_dir());
        let mut forbidden = Vec::from_iter(folders.map(|(name, _)| name.clone()));
        forbidden.retain(|other| other != module && !allowed.contains(&other.as_str()));
        // The model has a `check` and a `run` of its own, reached through `super` or `model`.
        forbidden
            .iter_mut()
            .filter(|other| modules["model"].join(format!("{other}.rs")).exists())
            .for_each(|other| *other = format!("crate::{other}"));
        let files = sources(&modules[module]);
        assert!(files.len() > 3, "{module} has moved");
        for file in files {
            let found = impurities(&fs::read_to_string(&file).unwrap(), &forbidden);
            assert!(found.is_empty(), "{} is not pure: {found:?}", file.display());
        }
    }
}

#[test]
fn a_clock_a_file_or_an_outer_module_would_be_noticed() {
    let code = "let now = Instant::now();\nstd::fs::read(path);\nuse crate::{\n  broker::Link,\n};\n// fs::read\nFxHashMap";
    assert_eq!(impurities(code, &["broker".to_owned()]).len(), 3);
}

/// The top-level modules that code names after `crate::`, in braces or not.
fn imported(code: &str) -> Vec<String> {
    let shipped = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = shipped.lines().filter(|line| !line.trim_start().starts_with("//"));
    let code = lines.collect::<String>();
    let word = |text: &str| text.trim().split([':', ';', ',', ' ', '}']).next().unwrap().to_owned();
    let mut found = Vec::new();
    for path in code.split("crate::").skip(1) {
        let Some(list) = path.strip_prefix('{') else {
            found.push(word(path));
            continue;
        };
        found.push(word(list));
        let mut depth = 1;
        for (place, sign) in list.char_indices() {
            depth += i32::from(sign == '{') - i32::from(sign == '}');
            match (depth, sign) {
                (0, _) => break,
                (1, ',') => found.push(word(&list[place + 1..])),
                _ => {}
            }
        }
    }
    found.retain(|name| !name.is_empty());
    found
}

#[test]
fn imports_point_one_way() {
    let rank = |module: &str| {
        let rank = ORDER.split_whitespace().position(|it| it == module);
        rank.unwrap_or_else(|| panic!("{module} has no place in the order"))
    };
    for (module, path) in modules() {
        for file in sources(&path).into_iter().filter(|it| it.extension().unwrap() == "rs") {
            for other in imported(&fs::read_to_string(&file).unwrap()) {
                assert!(rank(&other) <= rank(&module), "{} imports {other}", file.display());
            }
        }
    }
    let code = "use crate::{a::{x, y}, b::Z,\n};\n// crate::c\nlet it = crate::d::f();";
    assert_eq!(imported(code), ["a", "b", "d"]);
}
